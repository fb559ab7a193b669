"""Stored pictures, from a video or a folder of images, as 20 Hz frames. There are no sockets and no clock here."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from camerad import reasons
from camerad.config import MAX_SIDE, MIN_SIDE
from camerad.errors import CameraError
from camerad.grid import REACH_NS, TickGrid
from camerad.judge import PictureJudge
from messaging import FRAME_RATE, TICK_NS, CameraState, Frame, Intrinsics, Pixels

SECOND = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Picture:
    """One decoded picture. Its pixels are converted only if asked for."""

    time: int  # ns from the first picture, always rising
    timestamp: int  # ns as the container has it
    epoch: int  # rises where the container's time jumps back or the size changes
    size: tuple[int, int]  # upright, before rounding down to even
    damaged: bool
    pixels: Callable[[], Pixels]
    intrinsics: Intrinsics
    rate_fault: str = ""  # why its time cannot be trusted


class Footage(ABC):
    """Raises CameraError unless there is at least one picture. Later trouble is listed in `warnings`."""

    rate: float
    duration: float | None  # s; None where the file does not say
    size: tuple[int, int]  # of the first picture
    intrinsics: Intrinsics
    from_sensor = True  # see PictureJudge
    most_threads: int | None = None  # for decoding; each holds pictures of its own

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.warnings: list[str] = []

    @abstractmethod
    def pictures(self, start: float = 0.0) -> Iterator[Picture]:
        """Every picture at the camera's own rate, beginning at or somewhat before `start` seconds."""

    def frames(self, start: float = 0.0, duration: float | None = None) -> Iterator[Frame]:
        """Each tick's nearest picture, from `start` seconds on. Blank, noisy and frozen ones are not valid."""
        return map(
            PictureJudge(from_sensor=self.from_sensor), resample(self.pictures(start), self.rate, start, duration)
        )

    def _check_size_and_rate(self) -> None:
        if not MIN_SIDE <= min(self.size) <= max(self.size) <= MAX_SIDE:
            raise CameraError(f"{self.path} is {self.size[0]}x{self.size[1]}; sides go from {MIN_SIDE} to {MAX_SIDE}")
        if self.rate < SECOND / (2 * REACH_NS):
            self._warn(f"has only {self.rate:.3g} frames a second, too few for the model's {FRAME_RATE}")

    def _warn(self, problem: str) -> None:
        if (warning := f"{self.path} {problem}") not in self.warnings:
            self.warnings.append(warning)


def resample(
    pictures: Iterable[Picture], rate: float, start: float = 0.0, duration: float | None = None
) -> Iterator[Frame]:
    """Each tick's nearest picture, not yet judged. `frameId` is the tick, so a gap in time skips ids."""
    first_tick = math.ceil(round(start * FRAME_RATE, 6))
    end_tick = math.inf if duration is None else round((start + duration) * FRAME_RATE, 6)
    grid = TickGrid(0, follow=0 < abs(rate - FRAME_RATE) < 0.5)
    for picture, following in itertools.pairwise(itertools.chain(pictures, [None])):
        assert picture is not None
        next_time = following.time if following else picture.time + min(TICK_NS, round(SECOND / rate))
        for tick in grid.claim(picture.time, next_time):
            if tick >= end_tick:
                return
            if tick >= first_tick:
                yield _frame(picture, tick, rate)


def _frame(picture: Picture, tick: int, rate: float) -> Frame:
    pixels = picture.pixels()
    fault = reasons.DAMAGED if picture.damaged else picture.rate_fault
    state = CameraState(
        valid=not fault,
        invalidReason=fault,
        frameId=tick,
        epoch=picture.epoch,
        tick=tick,
        timestampSource=picture.time,
        timestampEof=picture.time,
        width=pixels.shape[1],
        height=pixels.shape[0] * 2 // 3,
        intrinsics=picture.intrinsics,
        sourceRate=rate,
    )
    return Frame(state, pixels)
