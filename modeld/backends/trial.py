"""A back end's first use on a machine: compile, compare with ONNX Runtime and time, in a child process.

A driver that crashes or hangs takes only the child with it, and so does the memory that compiling needs.
"""

import hashlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from modeld.config import ModelOptions, Precision
from modeld.models.model import Model
from modeld.models.onnx_file import OnnxFile
from modeld.storage import cache_dir, load_json, remember

TIME_LIMIT = 300  # s
TENSORRT_TIME_LIMIT = 1800  # s; it searches for minutes
FAILURES_LAST = 24 * 3600  # s; a failure may have been a passing one, such as a GPU that was full
DRIVER_VARIABLES = ("OCL_ICD_", "OPENCL_", "POCL_DEVICES", "POCL_MAX_", "CUDA_VISIBLE_DEVICES", "LD_PRELOAD")
GPU_NODES = ("nvidia[0-9]*", "nvgpu*", "dri", "kfd", "kgsl*", "mali*")
# The child finds modules exactly where its parent does.
CHILD = "import sys; sys.path[:] = sys.argv[2:]; from modeld.backends.comparison import main; main(sys.argv[1])"
CODE_VERSION = sorted(
    (path.name, path.stat().st_mtime_ns)
    for folder in (Path(__file__).parent, Path(__file__).parents[2] / "kernels")
    for path in folder.rglob("*")
    if path.suffix in (".py", ".cl")
)

Waiting = Callable[[], None]


class Order(msgspec.Struct):
    candidate: str
    paths: list[str]
    precision: Precision


class Trial(msgspec.Struct):
    failure: str = ""
    absent: bool = False  # it failed for lack of a device, a driver or a library
    installed: bool = True
    inexact: bool = False  # it failed by disagreeing in float16, which float32 may mend
    device: str = ""
    seconds: float = 0.0  # a frame's warp and network
    reference_seconds: float = 0.0  # the same on the `cpu` back end, measured in turns with it
    worst_error: float = 0.0  # relative L2, of the head that differs most
    date: float = 0.0


def find_trial(candidate: str, model: Model, options: ModelOptions, waiting: Waiting = lambda: None) -> Trial:
    """The remembered trial, or a new one. `waiting` is called several times a second meanwhile."""
    if trial := recall_trial(candidate, model, options):
        return trial
    with _turn(waiting):
        trial = recall_trial(candidate, model, options) or _run_child(candidate, model.files, options, waiting)
        remember(_trial_path(candidate, model, options), trial)
    return trial


@contextmanager
def _turn(waiting: Waiting) -> Iterator[None]:
    """One trial at a time: they would spoil each other's timing, and parallel jobs must all come to the same choice."""
    from filelock import FileLock, Timeout

    lock = FileLock(cache_dir() / "trials.lock", timeout=0.25)
    with suppress(OSError):  # without a cache there is no choice to share
        while not lock.is_locked:
            waiting()
            with suppress(Timeout):
                lock.acquire()
    try:
        yield
    finally:
        lock.release()


def forget_trial(candidate: str, model: Model, options: ModelOptions) -> None:
    with suppress(OSError):
        _trial_path(candidate, model, options).unlink()


def recall_trial(candidate: str, model: Model, options: ModelOptions) -> Trial | None:
    trial = load_json(_trial_path(candidate, model, options), Trial)
    return None if trial and trial.failure and abs(time.time() - trial.date) > FAILURES_LAST else trial


def _trial_path(candidate: str, model: Model, options: ModelOptions) -> Path:
    key = repr([candidate, model.sha256, options.precision, _installation()])
    return cache_dir() / "trials" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"


def _installation() -> list[object]:
    """Changes when the code, a library, a driver or the hardware does; found without loading any of them."""
    files = list(Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")).glob("*.icd"))
    for package in ("onnx", "onnxruntime", "pyopencl"):
        with suppress(ImportError):
            files += [Path(spec.origin)] if (spec := find_spec(package)) and spec.origin else []
    return [
        CODE_VERSION,
        sorted((str(path), path.stat().st_mtime_ns) for path in files if path.exists()),
        sorted(item for item in os.environ.items() if item[0].startswith(DRIVER_VARIABLES)),
        # Importing OpenCV adds entries that lead nowhere, and replay and modeld must share their trials.
        [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder and Path(folder).is_dir()],
        sorted(node.name for pattern in GPU_NODES for node in Path("/dev").glob(pattern)),
        os.cpu_count(),
    ]


def _run_child(candidate: str, files: list[OnnxFile], options: ModelOptions, waiting: Waiting) -> Trial:
    order = msgspec.json.encode(Order(candidate, [str(file.path) for file in files], options.precision))
    limit = TENSORRT_TIME_LIMIT if candidate == "tensorrt" else TIME_LIMIT
    deadline = time.monotonic() + limit
    command = [sys.executable, "-c", CHILD, order.decode(), *sys.path]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            while time.monotonic() < deadline:
                waiting()
                try:
                    return _read_report(*child.communicate(timeout=0.25), child.returncode)
                except subprocess.TimeoutExpired:
                    continue
        finally:
            child.kill()
    return Trial(failure=f"its first run did not end within {limit} s", date=time.time())


def _read_report(output: bytes, errors: bytes, status: int) -> Trial:
    try:
        trial = msgspec.json.decode(output.splitlines()[-1], type=Trial)
    except (IndexError, ValueError):
        last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        trial = Trial(failure=f"it crashed on its first run ({cause}) {last_words}".strip())
    trial.date = time.time()
    return trial
