"""What a runtime's process does: prepare once, then time a turn whenever asked."""

import pickle
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tools.peers.runtimes import RUNTIMES, Feeds, Job, Runner
from tools.twins import TWINS, Scale

BURST_RUNS, PACED_RUNS, FRAME_SECONDS = 30, 8, 0.05
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}

_runner: Runner


def write_case(name: str, scale: Scale, stem: Path) -> Path:
    """Writes the model, random inputs and ONNX Runtime's first output. Returns the file with the last two."""
    path = stem.with_suffix(".onnx")
    if name in TWINS:
        onnx.save(TWINS[name](0, scale), path)
    elif name.startswith("timm:"):
        from tools.peers.timm_models import export

        export(name, path)
    else:
        path = Path(name)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    reference, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    feeds: Feeds = {}
    for port in reference.get_inputs():
        drawn = rng.integers(0, 256, port.shape) if "img" in port.name else rng.normal(0, 0.3, port.shape)
        feeds[port.name] = drawn.astype(INPUT_TYPES[port.type])
    stem.write_bytes(pickle.dumps((path, feeds, reference.run(None, feeds)[0].astype(float))))
    return stem


def prepare(device: str, runtime: str, name: str, case: Path, multiprocessors: int | None) -> tuple[str, float]:
    """What the runtime says of itself, and its relative L2 error against ONNX Runtime."""
    global _runner
    path, feeds, want = pickle.loads(case.read_bytes())
    _runner = RUNTIMES[device][runtime](Job(name, path, feeds, multiprocessors, case.parent))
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
    time.sleep(FRAME_SECONDS)  # until its idle threads stop spinning
    return times
