"""Train the starter model on simulated drives: python -m tools.starter.train OUT_DIR

Needs PyTorch, and a GPU that has both CUDA and OpenCL. Without one, --tiny goes through every step on the CPU.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from torch import Tensor

from tools.starter.export import export
from tools.starter.footage import PAIRS, Footage, draw_drives
from tools.starter.loss import Loss
from tools.starter.muon import Muon
from tools.starter.network import Network
from tools.starter.targets import COLUMNS, COUNT

MUON_RATE, ADAM_RATE = 0.007, 1.5e-3
STEPS_PER_REEL = 12
REPORT_SECONDS = 15
REPORTED = {  # the element of each target whose error is shown
    "speed": 0,
    "lines": 18,
    "lead_log_distance": 0,
    "lead_closing": 0,
    "lead_acceleration": 0,
    "direction": 1,
    "turn_rates": 2,
    "height": 0,
    "lead_present": 0,
    "hard_braking": 0,
}


@dataclass(frozen=True)
class Size:
    rows: int
    drives_per_reel: int
    reels: int
    crews: int


FULL = Size(rows=32, drives_per_reel=64, reels=300, crews=6)  # the pool takes 34 GB
TINY = Size(rows=2, drives_per_reel=2, reels=32, crews=1)


class Trainer:
    def __init__(self, device: torch.device, size: Size) -> None:
        self.size = size
        self.footage = Footage(device, size.drives_per_reel, size.reels, size.crews)
        self.network = Network()
        sample = torch.from_numpy(draw_drives(0, 1024)[2]).view(-1, COUNT + 1)
        self.loss = Loss(self.network, sample).to(device)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.rate, self.adam_rate, self.connected_share = torch.zeros(3, device=device)
        ends = ("early.0.", "readout.", "votes.")
        named = dict(self.network.named_parameters())
        hidden = {name for name, weight in named.items() if name.endswith("weight") and weight.dim() > 1}
        hidden -= {name for name in hidden if name.startswith(ends)}
        self.muon = Muon([named[name] for name in sorted(hidden)], self.rate)
        others = [weight for name, weight in named.items() if name not in hidden]
        self.adam = torch.optim.Adam(others, self.adam_rate, (0.9, 0.98), capturable=device.type == "cuda")
        self.errors = torch.zeros(COUNT, device=device)

    def schedule(self, progress: float) -> None:
        factor = min(0.02 + 100 * progress, 1, 1.25 * (1 - progress))
        self.rate.fill_(MUON_RATE * factor)
        self.adam_rate.fill_(ADAM_RATE * factor)
        self.connected_share.fill_(0.4 + 0.5 * progress)

    def step(self) -> None:
        self.network.zero_grad()
        loss, errors = self.loss(*self.footage.draw(self.size.rows, self.connected_share))
        loss.backward()
        self.muon.step()
        self.adam.step()
        self.errors.lerp_(errors, 0.02)

    def captured_step(self) -> Callable[[], None]:
        """The step as a CUDA graph: launching so small a network's kernels would take longer than they do."""
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
        self.loss.compile()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            for _ in range(3):
                self.step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self.step()
        return graph.replay


def train(trainer: Trainer, step: Callable[[], None], deadline: float, checkpoint: Path) -> None:
    for _ in range(min(trainer.size.reels, 4 * trainer.size.crews)):
        trainer.footage.renew(wait=True)
    started = reported = time.monotonic()
    if started >= deadline:
        raise SystemExit("setting up took all the time; give more --seconds")
    steps = 0
    while (now := time.monotonic()) < deadline:
        trainer.schedule((now - started) / (deadline - started))
        for _ in range(STEPS_PER_REEL):
            step()
        steps += STEPS_PER_REEL
        trainer.footage.renew(wait=False)
        if not trainer.errors.isfinite().all():
            raise SystemExit(f"training diverged; {checkpoint} holds the last sound weights")
        if now - reported > REPORT_SECONDS:
            reported = now
            torch.save(trainer.network.state_dict(), checkpoint)
            print(f"{now - started:.0f} s, {steps} steps:", describe(trainer.errors), flush=True)
    torch.save(trainer.network.state_dict(), checkpoint)
    pairs = steps * trainer.size.rows * PAIRS
    print(f"{pairs} pairs from {trainer.footage.filmed} drives in {now - started:.0f} s:", describe(trainer.errors))


def describe(errors: Tensor) -> str:
    return " ".join(f"{name} {errors[COLUMNS[name]][element]:.3g}" for name, element in REPORTED.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for starter.onnx and starter.pt")
    parser.add_argument("--seconds", type=float, default=550, help="time in all, compiling included")
    parser.add_argument("--tiny", action="store_true", help="tiny batches on the CPU, to try changes")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    if not (arguments.tiny or torch.cuda.is_available()):
        raise SystemExit("PyTorch finds no CUDA device; --tiny tries the recipe on the CPU")
    arguments.out.mkdir(parents=True, exist_ok=True)
    sys.setswitchinterval(2e-4)  # the filming threads must not keep this one from feeding the GPU
    torch.manual_seed(0)

    trainer = Trainer(torch.device("cpu"), TINY) if arguments.tiny else Trainer(torch.device("cuda"), FULL)
    trainer.schedule(0)
    trainer.footage.renew(wait=True)
    step = trainer.step if arguments.tiny else trainer.captured_step()
    train(trainer, step, deadline, arguments.out / "starter.pt")
    onnx.save(export(trainer.network), arguments.out / "starter.onnx")


if __name__ == "__main__":
    main()
