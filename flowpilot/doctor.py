"""The checks of `flowpilot doctor`. Drivers are touched only in child processes, since a broken one can crash."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from camerad import CameradConfig, CameraError
from camerad.camera import MIN_RATE
from camerad.daemon import measure_rate
from camerad.sources import is_live, kind_of, without_password
from flowpilot import android
from flowpilot.settings import Settings
from modeld import ModelError
from modeld.backends.candidates import CANDIDATES, REFERENCE
from modeld.backends.trial import Trial, find_trial, forget_trial
from modeld.models.model import Model, load_model

Verdict = Literal["ok", "note", "FAIL"]  # flowpilot runs despite a note

BENCH_SECONDS = 1.0
JETSON_MARKER = Path("/etc/nv_tegra_release")
INSTALL_DRIVER = "install your GPU's OpenCL driver, or for the CPU: sudo apt-get install pocl-opencl-icd"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    subject: str
    text: str
    remedy: str = ""


def examine(settings: Settings, config: Path | None) -> Iterator[Finding]:
    """`config` is the file that `settings` came from."""
    yield from check_camera(settings.camera)
    try:
        model = load_model(settings.model.model)
    except ModelError as error:
        yield Finding("FAIL", "model", str(error), "choose one with `flowpilot models pull` or --model")
        return
    yield check_model(model)
    yield from check_vendor_driver(settings)
    yield from check_backends(model, settings)
    yield check_speed(settings, config)


def check_camera(camera: CameradConfig) -> Iterator[Finding]:
    if not camera.source:
        yield Finding("note", "camera", "none is set", "give --source to check one")
        return
    name, live = without_password(camera.source), is_live(camera.source)
    try:
        rate = measure_rate(camera)
    except CameraError as error:
        remedy = "check that it is connected or its app is serving, and that no other program holds it"
        yield Finding("FAIL", "camera", str(error), remedy if live else "give --source a video file that plays")
        return
    if rate < MIN_RATE:
        remedy = "ask for a smaller --size and --fps 30, give it more light, or shorten its exposure"
        yield Finding("FAIL", "camera", f"{name} gives {rate:.0f} fps; at least {MIN_RATE:.0f} are needed", remedy)
    else:
        yield Finding("ok", "camera", f"{name} gives {rate:.0f} fps")
    if live and not camera.given and kind_of(camera.source) != "camerad":
        yield Finding("FAIL", "lens", "its field of view is unknown", "give --fov, or measure it with `flowpilot lens`")


def check_model(model: Model) -> Finding:
    text = f"{model.name}, generation {model.interface.generation.name}"
    if model.official:
        return Finding("ok", "model", f"{text}, as comma released it")
    return Finding("note", "model", f"{text}, is not one of comma's releases", "fetch one with `flowpilot models pull`")


def check_vendor_driver(settings: Settings) -> Iterator[Finding]:
    """Searches afresh, and leaves the result in the environment for the checks that follow."""
    driver = android.find_driver(settings.opencl.library, remembered=False)
    os.environ.update(driver.environment)
    if driver.environment:
        yield Finding("ok", "driver", f"loads with {android.as_shell(driver.environment)}")
        return
    for failure in driver.failures:
        yield Finding("note", "driver", failure)


def check_backends(model: Model, settings: Settings) -> Iterator[Finding]:
    asked_for, trials = settings.model.backend, {}
    for candidate in CANDIDATES:
        if candidate != REFERENCE and asked_for in ("auto", candidate.partition(":")[0]):
            forget_trial(candidate, model, settings.model)
            trials[candidate] = find_trial(candidate, model, settings.model)
    any_works = any(not trial.failure for trial in trials.values())
    reported = set()
    for candidate, trial in trials.items():
        expected = trial.installed or asked_for != "auto" or JETSON_MARKER.exists()
        if not trial.failure:
            yield Finding("ok", candidate, describe_trial(trial))
        elif trial.failure not in reported and (expected or candidate.startswith("opencl")):
            reported.add(trial.failure)
            verdict: Verdict = "note" if asked_for == "auto" or any_works else "FAIL"
            yield Finding(verdict, candidate, trial.failure, remedy_for(candidate, trial.failure))


def describe_trial(trial: Trial) -> str:
    return (
        f"{trial.device.partition(' | ')[0]} agrees with ONNX Runtime within {trial.worst_error:.0e}; "
        f"{trial.seconds * 1e3:.1f} ms a frame against its {trial.reference_seconds * 1e3:.1f} ms"
    )


def remedy_for(candidate: str, failure: str) -> str:
    if not candidate.startswith("opencl"):
        return "install the onnxruntime-gpu that matches this CUDA or JetPack release; see docs/jetson.md"
    if JETSON_MARKER.exists():
        return "none is needed: a Jetson has no OpenCL, and uses tensorrt or cuda"
    if missing := [package for package in ("pyopencl", "onnx") if not find_spec(package)]:
        return f"pip install {' '.join(missing)}"
    if "no OpenCL GPU" in failure and not android.is_android():
        return "if this machine has a GPU, install its maker's OpenCL driver"
    if "no OpenCL" in failure:
        return (
            "set opencl.library to the vendor's driver; see docs/phone.md" if android.is_android() else INSTALL_DRIVER
        )
    if any(word in failure for word in ("build", "crashed", "disagrees", "did not end")):
        return "this driver is broken: update or remove it (on Debian, pocl-opencl-icd works), or use --backend cpu"
    return "use --backend cpu"


def check_speed(settings: Settings, config: Path | None) -> Finding:
    options = settings.model
    flags = {"--config": config, "--model": options.model, "--backend": options.backend, "--seconds": BENCH_SECONDS}
    arguments = [f"{flag}={value}" for flag, value in flags.items() if value is not None]
    command = [sys.executable, "-m", "flowpilot", "bench", "--json", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2].removeprefix("flowpilot: ")
        return Finding("FAIL", "speed", f"not measured: {reason or 'the back end crashed'}", "try --backend cpu")
    report = json.loads(result.stdout.splitlines()[-1])
    paced, budget = report["at_20_hz"], report["budget_ms"]
    median, worst = paced["median_ms"], paced["worst_ms"]
    text = f"{median:.1f} ms a frame on {report['backend']} and {worst:.1f} ms at worst, of the {budget:.0f} ms budget"
    if report["within_budget"]:
        return Finding("ok", "speed", text)
    remedy = "close other programs, leave power saving, or choose a smaller model or another back end"
    return Finding("FAIL", "speed", text, remedy)
