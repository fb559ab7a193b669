"""Which pictures the image history holds, and so whether a frame makes a sound pair with its predecessor."""

import math
from collections import deque

import msgspec

from messaging import FRAME_RATE, TICK_NS, CameraState

LONGEST_GAP = FRAME_RATE  # ticks; after more, the histories describe another scene
# Each picture lies within half a tick of its place. Nearly the same picture twice shows no motion to measure.
LEAST_SPACING_NS, MOST_SPACING_ERROR_NS = TICK_NS // 4, TICK_NS * 19 // 20
# Warped with other mount angles than its partner, a picture shows a turn that the car never made.
LARGEST_FALSE_TURN = 0.02  # rad/s
OTHER_MOUNT = 0.02  # rad; after such a jump, the features so far were made from a wrong view
EXACT_ENOUGH = 1e-3


class Picture(msgspec.Struct, frozen=True, gc=False):
    time: int  # ns on the source's clock
    rpy: tuple[float, ...]
    wide_time: int | None  # None where the road picture stands in for the wide one


class Timeline:
    def __init__(self, image_step: int) -> None:
        self._step = image_step
        self._pictures: deque[Picture | None] = deque(maxlen=image_step)
        self._last: CameraState | None = None
        self._rpy: tuple[float, ...] = ()

    def is_camera_fault(self, state: CameraState) -> bool:
        """Whether the frame repeats or precedes the last one, although the camera announced no restart."""
        last = self._last
        return (
            last is not None
            and state.epoch == last.epoch
            and (state.tick <= last.tick or state.frameId <= last.frameId)
        )

    def move_to(self, state: CameraState, rpy: tuple[float, ...]) -> int | None:
        """The number of ticks that passed unseen before this frame; None if it begins a new history."""
        faulty, last, last_rpy = self.is_camera_fault(state), self._last, self._rpy
        self._last, self._rpy = state, rpy
        if (
            last is None
            or faulty
            or state.epoch != last.epoch
            or state.tick - last.tick > LONGEST_GAP
            or not math.dist(rpy, last_rpy) <= OTHER_MOUNT
        ):
            self._pictures.clear()
            return None
        return state.tick - last.tick - 1

    def time_scale(self, picture: Picture) -> float | None:
        """The pair's true spacing over the one that the model expects; None if it is no sound pair."""
        earlier = self._pictures[0] if len(self._pictures) == self._step else None
        if earlier is None or (earlier.wide_time is None) != (picture.wide_time is None):
            return None
        spacing, expected = picture.time - earlier.time, self._step * TICK_NS
        wide_spacing = spacing if picture.wide_time is None else picture.wide_time - (earlier.wide_time or 0)
        for each in (spacing, wide_spacing):
            if each < LEAST_SPACING_NS or abs(each - expected) > MOST_SPACING_ERROR_NS:
                return None
        if math.dist(earlier.rpy, picture.rpy) > LARGEST_FALSE_TURN * spacing / 1e9:
            return None
        return 1.0 if abs(spacing / expected - 1) < EXACT_ENOUGH else spacing / expected

    def record(self, picture: Picture | None, ticks: int = 1) -> None:
        """Note what entered the image history on this tick; None if it was nothing fit to use."""
        self._pictures.extend([picture] * ticks)

    def forget_pictures(self) -> None:
        self._pictures.clear()
