"""Measure the time and the peak memory of `flowpilot run` up to its first valid prediction, cold and then warm.

    python -m tools.twins twins big
    python -m tools.bench_start twins/big.onnx [--backend cuda] [--json]

A cold start has empty caches, both flowpilot's and the drivers'; the model's file may be in the page cache. `host` is
the sum of all processes' resident memory, so shared libraries count several times, and mapped files count too.
`host_pss` counts each page once, and is taken only at the end.
`device` is the rise in what nvidia-smi reports, so nothing else should use the GPU meanwhile. On a Jetson, which does
not report that, read `system`: the fall in the machine's available memory.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import threading
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec
import psutil

from messaging import MODEL_V2
from modeld.pattern import MOUNT
from tools.acceptance.live import Live
from tools.bench_pipeline import write_clip

MB = 1e6
SAMPLE_PERIOD = 0.05  # s
SETTLING_SECONDS = 1.0  # memory is watched for this long after the first prediction too
FOCAL = 2648  # px, of the clip's camera
CACHES = ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
PRIVATE_FOLDERS = ("FLOWPILOT_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME", *CACHES)


class ProcessLife(msgspec.Struct):
    name: str
    start_s: float
    end_s: float = 0.0
    peak_mb: int = 0


class Start(msgspec.Struct):
    outcome: str = ""  # the back end that predicted, or the run's last line
    seconds: float = 0.0  # until the first prediction or the refusal
    valid_after_s: float | None = None
    peak_mb: dict[str, int] = {}  # each figure's own peak; `total` is that of host and device together
    processes: list[ProcessLife] = []


class GpuMemory(AbstractContextManager["GpuMemory"]):
    """`rise` is the bytes in use on NVIDIA's GPUs, beyond those at the start."""

    def __init__(self) -> None:
        self.rise, self._stopping = 0, threading.Event()
        self._thread = threading.Thread(target=self._follow, args=[self._used()])
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._thread.join()

    def _follow(self, baseline: int) -> None:
        while not self._stopping.wait(SAMPLE_PERIOD):
            self.rise = max(self._used() - baseline, 0)

    @staticmethod
    def _used() -> int:
        if not shutil.which("nvidia-smi"):
            return 0
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        mebibytes = subprocess.run(query, capture_output=True, text=True).stdout.split()
        return sum(int(each) for each in mebibytes if each.isdigit()) << 20


def process_name(process: psutil.Process) -> str:
    match process.cmdline():
        case [_, "-m", "flowpilot", *_]:
            return "manager"
        case [_, "-m", "flowpilot.manager.child", daemon]:
            return str(daemon)
        case [_, "-c", *_]:
            return "trial"
    return str(process.name())


def sample_processes(manager: psutil.Process, lives: dict[int, ProcessLife], now: float) -> int:
    """Brings `lives` up to date, and returns the resident bytes of them all."""
    total = 0
    for process in [manager, *manager.children(recursive=True)]:
        with suppress(psutil.Error):
            if resident := process.memory_info().rss:
                life = lives.setdefault(process.pid, ProcessLife("", round(now, 1)))
                life.name = process_name(process)  # until it has called exec, it looks like its parent
                life.end_s, life.peak_mb = round(now, 1), max(life.peak_mb, round(resident / MB))
                total += resident
    return total


def measure(arguments: list[str], time_limit: float) -> Start:
    start, lives, available = Start(), dict[int, ProcessLife](), psutil.virtual_memory().available
    with GpuMemory() as gpu, Live(*arguments) as live:
        manager, end = psutil.Process(live.process.pid), time_limit
        while (now := (time.monotonic_ns() - live.started) / 1e9) < end and live.process.poll() is None:
            host = sample_processes(manager, lives, now)
            system = available - psutil.virtual_memory().available
            for name, size in {"total": host + gpu.rise, "host": host, "device": gpu.rise, "system": system}.items():
                start.peak_mb[name] = max(start.peak_mb.get(name, 0), round(size / MB))
            live.listen(SAMPLE_PERIOD)
            if start.valid_after_s is None and (valid := [each for each in live.heard[MODEL_V2] if each.valid]):
                start.valid_after_s = round((valid[0].logMonoTime - live.started) / 1e9, 2)
                end = now + SETTLING_SECONDS
        with suppress(psutil.Error):
            sizes = [process.memory_full_info().pss for process in [manager, *manager.children(recursive=True)]]
            start.peak_mb["host_pss"] = round(sum(sizes) / MB)
        if predictions := live.heard[MODEL_V2]:
            start.outcome = f"{predictions[-1].backend} ({predictions[-1].backendDevice})"
            start.seconds = round((predictions[0].logMonoTime - live.started) / 1e9, 2)
        else:
            start.outcome, start.seconds = live.output.strip().rpartition("\n")[2], round(now, 2)
    start.processes = list(lives.values())
    return start


def show(title: str, start: Start) -> None:
    valid = "no valid prediction" if start.valid_after_s is None else f"valid after {start.valid_after_s} s"
    print(f"{title}: {start.seconds} s, {valid}; {start.outcome}")
    print("  peak MB:", ", ".join(f"{name} {size}" for name, size in start.peak_mb.items()))
    for life in start.processes:
        print(f"  {life.name:14}{life.start_s:6.1f} to {life.end_s:5.1f} s{life.peak_mb:7} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--limit", type=float, default=240, help="the seconds after which a start is given up")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    starts = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({name: f"{folder}/{name.lower()}" for name in PRIVATE_FOLDERS})
        write_clip(clip := Path(folder, "clip.mp4"))
        arguments = [f"--model={args.model}", f"--backend={args.backend}", f"--source={clip}", "--loop", "--no-viewer"]
        arguments += [f"--focal={FOCAL}", f"--rpy={','.join(map(str, MOUNT))}"]
        for title in ("cold", "warm"):
            starts[title] = measure(arguments, args.limit)
            if not args.json:
                show(title, starts[title])
    if args.json:
        print(msgspec.json.encode(starts).decode())


if __name__ == "__main__":
    main()
