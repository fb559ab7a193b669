"""Measure the whole path through `flowpilot run`, with 1928x1208 frames at 20 Hz.

    python -m tools.twins twins op2026
    python -m tools.bench_pipeline twins/op2026.onnx [--backend cuda] [--seconds 10] [--idle]

Prints one JSON object: the time from camerad publishing to this process holding the decoded modelV2, leg by leg, and
modeld's memory and processor use. It uses your own cache, so only a model's first run waits for the compiler and the
trial. tools.bench_start measures the start.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import psutil

from messaging import FRAME_RATE, MODEL_V2, ROAD_CAMERA_STATE, ModelV2, Subscriber, is_published
from modeld.config import ModelOptions
from modeld.pattern import MOUNT, pattern_frames
from modeld.predictor import Predictor

CLIP_FRAMES = 60
START_LIMIT = 600  # s
IDLE_SECONDS = 3
NETWORK_RUNS = 40
SETTLING_SECONDS = 1
COUNTERS = ("framesDropped", "deadlineMisses")


def write_clip(path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FRAME_RATE, options={"preset": "ultrafast", "crf": "30"})
        stream.codec_context.width, stream.codec_context.height = 1928, 1208
        for frame in pattern_frames(CLIP_FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.pixels, format="yuv420p")))
        container.mux(stream.encode())


@contextmanager
def flowpilot_run(*arguments: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "flowpilot", "run", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def check_running(process: psutil.Process) -> None:
    if process.status() == psutil.STATUS_ZOMBIE or time.time() - process.create_time() > START_LIMIT:
        sys.exit("flowpilot run gave no prediction")


@contextmanager
def pipeline(arguments: list[str]) -> Iterator[tuple[psutil.Process, float]]:
    """The running modeld, and the seconds that it took to the first prediction."""
    started = time.monotonic()
    with Subscriber(MODEL_V2) as subscriber, flowpilot_run(*arguments) as manager:
        while not subscriber.poll(1):
            check_running(manager)
        seconds = time.monotonic() - started
        subscriber.close()
        yield next(child for child in manager.children() if "modeld" in child.cmdline()), round(seconds, 2)


class Sample(NamedTuple):
    """One valid prediction's path, in seconds."""

    publish_to_subscriber: float
    frame_to_modeld: float
    warp_and_network: float
    decoding: float
    prediction_to_subscriber: float


def listen(seconds: float) -> tuple[list[Sample], Counter[str], list[ModelV2]]:
    """The samples, how often each `invalidReason` came, and the first and the last prediction."""
    published: dict[int, int] = {}
    samples, reasons, ends = [], Counter[str](), list[ModelV2]()
    with Subscriber(MODEL_V2) as predictions, Subscriber(ROAD_CAMERA_STATE, conflate=False) as frames:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            news, held = predictions.poll(1), time.monotonic_ns()
            published |= {state.timestampEof: state.logMonoTime for _, state in frames.poll(0)}
            for _, model in news:
                ends = [*ends[:1], model]  # like a real subscriber, this one keeps no pile of messages
                reasons[model.invalidReason or "valid"] += 1
                if model.valid and model.timestampEof in published:  # an invalid one takes a shorter path
                    whole = (held - published[model.timestampEof]) / 1e9
                    last_leg, work = (held - model.logMonoTime) / 1e9, model.modelExecutionTime
                    samples.append(
                        Sample(whole, whole - work - last_leg, model.networkTime, work - model.networkTime, last_leg)
                    )
    return samples, reasons, ends


def milliseconds(seconds: Sequence[float]) -> dict[str, float]:
    return dict(zip(("median", "p99", "worst"), (np.percentile(seconds, [50, 99, 100]) * 1e3).round(3), strict=True))


def measure_running(modeld: psutil.Process, seconds: float) -> dict[str, object]:
    listen(SETTLING_SECONDS)
    resident = modeld.memory_info().rss
    modeld.cpu_percent()
    samples, reasons, ends = listen(seconds)
    if not samples:
        sys.exit(f"no prediction was valid: {dict(reasons)}")
    first, last = ends[0], ends[-1]
    legs = zip(Sample._fields, zip(*samples, strict=True), strict=True)
    return {
        "backend": f"{last.backend} ({last.backendDevice})",
        "predictions": reasons,
        "late_or_dropped": sum(getattr(last, count) - getattr(first, count) for count in COUNTERS),
        **{f"{leg}_ms": milliseconds(times) for leg, times in legs},
        "cpu_percent": modeld.cpu_percent(),
        "resident_mb": [round(size / 1e6) for size in (resident, modeld.memory_info().rss)],
    }


def idle_cpu_percent(arguments: list[str]) -> float:
    with flowpilot_run("modeld", *arguments) as modeld:
        while not is_published(MODEL_V2):
            check_running(modeld)
            time.sleep(0.1)
        time.sleep(0.5)
        return float(modeld.cpu_percent(IDLE_SECONDS))


def network_alone(options: ModelOptions) -> dict[str, float]:
    backend, times = Predictor(options).backend, []
    for _ in range(NETWORK_RUNS):
        started = time.perf_counter()
        backend.execute()
        times.append(time.perf_counter() - started)
        time.sleep(max(1 / FRAME_RATE - times[-1], 0))
    return milliseconds(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--idle", action="store_true", help="also measure modeld's processor use without frames")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        private = ["FLOWPILOT_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"]
        os.environ.update({name: f"{folder}/{name.lower()}" for name in private})
        write_clip(clip := Path(folder, "clip.mp4"))
        model = ["--model", args.model, "--backend", args.backend]
        camera = ["--source", str(clip), "--loop", "--focal", "2648", "--rpy", ",".join(map(str, MOUNT)), "--no-viewer"]
        with pipeline(model + camera) as (modeld, seconds):
            report = {"start_s": seconds, **measure_running(modeld, args.seconds)}
        if args.idle:
            report["idle_cpu_percent"] = idle_cpu_percent(model)
        report["network_alone_at_20_hz_ms"] = network_alone(ModelOptions(model=args.model, backend=args.backend))
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
