"""Replay a clip looped to several lengths, and report the rate, CPU time and memory beside the network's own rate.

python -m tools.acceptance.replay_rate clip.mp4 --minutes 1 120 --model f2.onnx --backend opencl

Needs the ffmpeg program, and room for the output in the temporary folder.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from modeld.config import ModelOptions
from modeld.predictor import Predictor

NETWORK_SECONDS = 2.0


def network_rate(options: ModelOptions) -> float:
    backend = Predictor(options).backend
    backend.execute()
    runs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < NETWORK_SECONDS:
        backend.execute()
        backend.advance()
        runs += 1
    return runs / elapsed


def replay(video: Path, out: Path, options: list[str]) -> tuple[int, int, float, list[float]]:
    """Frames, frames a second, CPU seconds with start-up, and resident MB over time."""
    command = [sys.executable, "-m", "flowpilot", "replay", str(video), "--out", str(out), "--rpy", "0,0,0", *options]
    resident, cpu = [], 0.0
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                resident.append(process.memory_info().rss / 1e6)
                time.sleep(0.1)
                cpu = sum(process.cpu_times()[:2])
        summary = re.search(r"(\d+) frames .* at (\d+) frames/s", process.stdout.read())
    if summary is None:
        sys.exit("the replay failed")
    return int(summary[1]), int(summary[2]), cpu, resident


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clip")
    parser.add_argument("--minutes", type=float, nargs="+", default=[1.0])
    parser.add_argument("--model", default="starter")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--format", choices=["jsonl", "mcap"], default="jsonl")
    args = parser.parse_args()

    alone = network_rate(ModelOptions(model=args.model, backend=args.backend))
    print(f"network alone: {alone:.0f} frames/s")
    for minutes in args.minutes:
        with tempfile.TemporaryDirectory() as folder:
            video, out = Path(folder, "looped.mp4"), Path(folder, f"out.{args.format}")
            loop = ["-stream_loop", "-1", "-i", args.clip, "-t", str(60 * minutes), "-an", "-c", "copy", str(video)]
            subprocess.run(["ffmpeg", "-v", "error", *loop], check=True)
            frames, rate, cpu, resident = replay(video, out, ["--model", args.model, "--backend", args.backend])
        print(
            f"{minutes:g} min: {frames} frames at {rate} frames/s ({rate / alone:.0%} of the network's), "
            f"{cpu / frames * 1000:.2f} ms of CPU a frame; "
            f"resident {resident[len(resident) // 3]:.0f} MB a third of the way, {max(resident):.0f} MB at most",
            flush=True,
        )


if __name__ == "__main__":
    main()
