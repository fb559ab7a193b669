"""Times the engine and its peers on twins or ONNX files, and prints a Markdown table.

Each runtime has a process of its own. They prepare together and then take turns, so that all meet the same machine.
"""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx

from tools.peers.runtimes import RUNTIMES
from tools.peers.worker import prepare, take_turn
from tools.twins import TWINS, Scale

TURNS = 5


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
