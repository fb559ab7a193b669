"""Run the pipeline for a long time under ten subscribers, and watch the budget, memory and descriptors.

python -m tools.acceptance.soak --source drive.mp4 --focal 910 --rpy 0,0,0 --model op2026.onnx

Options other than --minutes and --subscribers go to `flowpilot run`.
"""

import argparse
import subprocess
import sys
import time
from array import array
from collections import Counter
from contextlib import ExitStack

import numpy as np
import psutil

from messaging import MANAGER_STATE, MODEL_V2, ModelV2
from modeld.budget import LATE
from tools.acceptance.live import Live

MISS_LIMIT = 0.001
GROWTH_LIMIT_MB = 5.0
DESCRIPTOR_SLACK = 2  # a looping file is briefly open twice
WARM_UP_SECONDS = 15.0
SUBSCRIBER = """
import msgpack, zmq
from messaging import runtime_dir

socket = zmq.Context().socket(zmq.SUB)
socket.subscribe(b"")
socket.connect(f"ipc://{runtime_dir()}/modelV2")
while True:
    msgpack.unpackb(socket.recv())
"""


def usage(processes: dict[str, psutil.Process]) -> dict[str, tuple[float, int, float]]:
    """Resident MB, open descriptors and CPU seconds of those still running."""
    return {
        name: (process.memory_info().rss / 1e6, process.num_fds(), sum(process.cpu_times()[:2]))
        for name, process in processes.items()
        if process.is_running()
    }


def watch_budget(live: Live, seconds: float) -> bool:
    last: ModelV2 = live.wait_for(MODEL_V2)
    latencies, reasons, dropped = array("d"), Counter[str](), 0
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        live.heard.clear()
        live.listen(1.0)
        for model in live.heard[MODEL_V2]:
            latencies.append(model.latency * 1000)
            reasons[model.invalidReason or "valid"] += 1
            dropped += max(model.framesDropped - last.framesDropped, 0)  # a restart resets the count
            last = model
    late = reasons[LATE]
    missed = (dropped + late) / (len(latencies) + dropped)
    middle, p99, worst = np.percentile(latencies, [50, 99, 100])
    print(f"{last.model} on {last.backend}: {len(latencies)} predictions in {seconds:.0f} s: {dict(reasons)}")
    print(f"latency: median {middle:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms")
    print(f"missed the budget: {missed:.3%} ({late} late, {dropped} dropped)")
    return missed < MISS_LIMIT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--subscribers", type=int, default=10)
    options, run_arguments = parser.parse_known_args()
    seconds = options.minutes * 60
    with Live("--loop", *run_arguments) as live, ExitStack() as subscribers:
        live.wait_for(MODEL_V2, timeout=600)
        for _ in range(options.subscribers):
            subscriber = subscribers.enter_context(subprocess.Popen([sys.executable, "-c", SUBSCRIBER]))
            subscribers.callback(subscriber.terminate)
        live.listen(WARM_UP_SECONDS)
        processes = {"manager": psutil.Process(live.process.pid), **live.daemons()}
        before = usage(processes)
        passed = watch_budget(live, seconds)
        after = usage(processes)
        restarts = sum(process.restarts for process in live.wait_for(MANAGER_STATE).processes)

    print(f"restarts: {restarts}")
    for name, (memory, descriptors, cpu) in after.items():
        first_memory, first_descriptors, first_cpu = before[name]
        print(
            f"{name:13} {first_memory:6.1f} -> {memory:6.1f} MB, {first_descriptors:3} -> {descriptors:3} descriptors, "
            f"{(cpu - first_cpu) / seconds:4.0%} of a core"
        )
        passed &= memory - first_memory < GROWTH_LIMIT_MB and descriptors <= first_descriptors + DESCRIPTOR_SLACK
    sys.exit(not passed or restarts > 0)


if __name__ == "__main__":
    main()
