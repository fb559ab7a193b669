"""Training data: threads film fresh drives, a pool on the training device keeps the newest, and batches are drawn."""

import itertools
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from kernels import Device
from tools.simulator.dice import Array, Dice
from tools.simulator.drives import Drives
from tools.simulator.render import MODEL_VIEW, Renderer
from tools.simulator.truth import PAIR_SECONDS, Truth
from tools.starter.targets import COUNT, labels_of, mirrored

PAIRS = 8  # in each drive
FRAME_TIMES = PAIR_SECONDS * np.arange(PAIRS + 1)
PICTURE = (MODEL_VIEW.height * 3 // 2, MODEL_VIEW.width)
# Pairs that show twice the true motion. They teach the head to outvote a moment that contradicts its history.
MISLEADING_SHARE = 0.04
FIRST_SEED = 1_000_000  # lower seeds are for evaluation

Reel = tuple[Tensor, Tensor]  # pictures by (drive, time), and labels by (drive, mirrored, pair)


def draw_drives(seed: int, count: int) -> tuple[Drives, Array, Array]:
    """Drives, what calibration has left of their mount angles, and their labels."""
    drives = Drives.draw(FIRST_SEED + seed, count, FRAME_TIMES[-1])
    dice = Dice(np.random.default_rng([FIRST_SEED, seed]), (count, 1, 1))
    error = dice.each(3).normal(dice.pick({0.004: 4, 0.012: 3, 0.03: 1.5, 0.06: 1.5})).clip(-0.13, 0.13)
    error[..., :1] = dice.normal(0.015)  # roll is never calibrated
    labels = labels_of(Truth(drives, FRAME_TIMES[1:], error))
    return drives, error, np.stack([labels, mirrored(labels)], 1)


class Crew:
    """Films one reel at a time and uploads it."""

    _building = threading.Lock()  # the first crew compiles the renderer, and the others find it cached

    def __init__(self, opencl: Device, device: torch.device, drives: int) -> None:
        self._renderer, self._device = Renderer(opencl, MODEL_VIEW), device
        self._pictures = opencl.pinned(drives * len(FRAME_TIMES) * PICTURE[0] * PICTURE[1]).reshape(
            drives, -1, *PICTURE
        )
        # Uploads must not hold up training.
        self._stream = torch.cuda.Stream() if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def film(self, seed: int) -> Reel:
        drives, mount, labels = draw_drives(seed, len(self._pictures))
        with self._building:
            self._renderer.build(drives)
        self._renderer.film(drives, FRAME_TIMES, mount, codec=True, out=self._pictures)
        with torch.cuda.stream(self._stream):
            return torch.tensor(self._pictures, device=self._device), torch.tensor(labels, device=self._device)


class Footage:
    def __init__(self, device: torch.device, drives_per_reel: int, reels: int, crews: int) -> None:
        capacity = drives_per_reel * reels
        self._pictures = torch.zeros(capacity, len(FRAME_TIMES), *PICTURE, dtype=torch.uint8, device=device)
        self._labels = torch.zeros(capacity, 2, PAIRS, COUNT + 1, device=device)
        self._filled = torch.zeros((), device=device)
        self.filmed = 0

        opencl = Device.open("gpu" if device.type == "cuda" else "cpu")
        self._threads, self._seeds = ThreadPoolExecutor(crews), itertools.count(1)
        idle = [Crew(opencl, device, drives_per_reel) for _ in range(crews)]
        self._filming = deque((crew, self._threads.submit(crew.film, next(self._seeds))) for crew in idle)

    def renew(self, wait: bool) -> None:
        """Replace the oldest drives by the next reel, if it is ready."""
        crew, reel = self._filming[0]
        if not (wait or reel.done()):
            return
        pictures, labels = reel.result()
        start = self.filmed % len(self._pictures)
        self._pictures[start : start + len(pictures)] = pictures
        self._labels[start : start + len(pictures)] = labels
        self.filmed += len(pictures)
        self._filled.fill_(min(self.filmed, len(self._pictures))).item()  # waits, so the reel can be let go
        self._filming.popleft()
        self._filming.append((crew, self._threads.submit(crew.film, next(self._seeds))))

    def draw(self, rows: int, connected_share: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Pairs of pictures, whether to mirror each, their labels, and which rows are whole drives.

        The other rows hold unrelated pairs, which teach more for their cost but nothing about history.
        """
        device = self._filled.device
        connected = torch.rand(rows, 1, device=device) < connected_share
        chances = torch.rand(4, rows, PAIRS, device=device)
        drive, mirror = torch.where(connected, chances[:2, :, :1], chances[:2])
        drive, mirror = (drive * self._filled).minimum(self._filled - 1).long(), mirror < 0.5
        pair = torch.where(connected, torch.arange(PAIRS, device=device), (chances[2] * PAIRS).long())
        misleading = connected & (pair > 1) & (chances[3] < MISLEADING_SHARE)
        times = torch.stack([pair - misleading.long(), pair + 1], -1)
        pictures = self._pictures.view(torch.int64)[drive[..., None], times].view(torch.uint8)  # 8 pixels at a time
        return pictures, mirror, self._labels[drive, mirror.long(), pair], connected
