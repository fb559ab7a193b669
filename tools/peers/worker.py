"""What a runtime's process does: prepare once, then time a turn whenever asked."""

import time
from pathlib import Path

import numpy as np
import onnxruntime

from tools.peers.runtimes import RUNTIMES, Feeds, Runner

BURST_RUNS, PACED_RUNS, FRAME_SECONDS = 40, 6, 0.05
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}

_runner: Runner


def prepare(device: str, runtime: str, path: Path) -> tuple[str, float]:
    """The runtime's version, and its relative L2 error against ONNX Runtime."""
    global _runner
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    reference, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    feeds: Feeds = {}
    for port in reference.get_inputs():
        drawn = rng.integers(0, 256, port.shape) if "img" in port.name else rng.normal(0, 0.3, port.shape)
        feeds[port.name] = drawn.astype(INPUT_TYPES[port.type])
    want = reference.run(None, feeds)[0].astype(float)
    _runner = RUNTIMES[device][runtime](path, feeds)
    return _runner.version, float(np.linalg.norm(_runner.run() - want) / np.linalg.norm(want))


def take_turn() -> tuple[list[float], list[float]]:
    """Milliseconds for each run: back to back, then at 20 Hz."""

    def timed(pause: float) -> float:
        if pause:
            time.sleep(pause)
        start = time.perf_counter()
        _runner.run()
        return (time.perf_counter() - start) * 1000

    times = [timed(0) for _ in range(BURST_RUNS)], [timed(FRAME_SECONDS) for _ in range(PACED_RUNS)]
    time.sleep(2 * FRAME_SECONDS)  # until its idle threads stop spinning
    return times
