"""Times the engine and its peers on twins or ONNX files, and prints a Markdown table.

Each runtime has a process of its own. They prepare together and then take turns, so that all meet the same machine.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tools.peers.runtimes import RUNTIMES, Feeds, Runner
from tools.twins import TWINS, Scale

TURNS, BURST_RUNS, PACED_RUNS, FRAME_SECONDS = 5, 40, 6, 0.05
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}

_runner: Runner  # in a runtime's process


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


def model_path(name: str, scale: Scale, folder: str) -> Path:
    if name not in TWINS:
        return Path(name)
    onnx.save(TWINS[name](0, scale), path := Path(folder, f"{name}.onnx"))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.peers", description=__doc__)
    parser.add_argument("device", choices=RUNTIMES)
    parser.add_argument("models", nargs="*", default=["f2", "f3", "op2026"], help="twins by name, or ONNX files")
    parser.add_argument("--width", type=float, default=1.0, help="factor on the twins' channel counts")
    parser.add_argument("--depth", type=float, default=1.0, help="factor on the twins' block counts")
    args = parser.parse_args()
    runtimes, spawn = list(RUNTIMES[args.device]), multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        paths = {name: model_path(name, Scale(args.width, args.depth), folder) for name in args.models}
        workers = {(m, r): stack.enter_context(ProcessPoolExecutor(1, spawn)) for m in paths for r in runtimes}
        preparing = {(m, r): worker.submit(prepare, args.device, r, paths[m]) for (m, r), worker in workers.items()}
        prepared = {key: future.result() for key, future in preparing.items()}
        print("| Model | Runtime | Back to back, ms | At 20 Hz, ms | Against flowpilot | Error |\n" + "|---" * 6 + "|")
        for model in paths:
            turns = [[workers[model, runtime].submit(take_turn).result() for runtime in runtimes] for _ in range(TURNS)]
            medians = np.array(
                [[np.median([turn[i][mode] for turn in turns]) for mode in (0, 1)] for i in range(len(runtimes))]
            )
            for runtime, (burst, paced), ratios in zip(runtimes, medians, medians / medians[0], strict=True):
                cells = [
                    f"{burst:.3f}",
                    f"{paced:.3f}",
                    "{:.2f}, {:.2f}".format(*ratios),
                    f"{prepared[model, runtime][1]:.0e}",
                ]
                print(f"| {' | '.join([model, runtime, *cells])} |", flush=True)
    for runtime in runtimes:
        print(f"{runtime}: {prepared[args.models[0], runtime][0]}")


if __name__ == "__main__":
    main()
