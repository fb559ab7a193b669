"""What the daemon hears: frames, paired by tick, and the latest calibration, speed and desire."""

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from messaging import (
    CAR_STATE,
    CONTROLS_STATE,
    LIVE_CALIBRATION,
    ROAD_CAMERA_STATE,
    WIDE_ROAD_CAMERA_STATE,
    CameraState,
    CarState,
    ControlsState,
    Frame,
    FrameReader,
    Intrinsics,
    Service,
    Subscriber,
    sent_ns,
)
from messaging.ring import SLOTS
from modeld.car import CarMonitor

WIDE_WAIT = 0.005  # s; the wide frame is sent first, but travels through another socket


class Inputs(AbstractContextManager["Inputs"]):
    def __init__(self, fixed_rpy: tuple[float, float, float] | None, use_wide: bool) -> None:
        services: list[Service[Any]] = [ROAD_CAMERA_STATE, LIVE_CALIBRATION, CAR_STATE, CONTROLS_STATE]
        self._subscriber = Subscriber(*services, *[WIDE_ROAD_CAMERA_STATE] * use_wide, conflate=False)
        self._road_reader, self._wide_reader = FrameReader(ROAD_CAMERA_STATE), FrameReader(WIDE_ROAD_CAMERA_STATE)
        self._road: list[CameraState] = []
        self._wide: deque[CameraState] = deque(maxlen=SLOTS)
        self._car = CarMonitor(warn=True)
        self._follow_calibration = fixed_rpy is None
        self.rpy: tuple[float, ...] | None = fixed_rpy
        self.calibrated = fixed_rpy is not None

    @property
    def car(self) -> CarState | None:
        return self._car.state(time.monotonic_ns())

    @property
    def controls(self) -> ControlsState | None:
        controls = self._subscriber[CONTROLS_STATE]
        return controls.message if controls.alive else None

    def before_each_frame(self, rehearse: Callable[[], object]) -> None:
        """Have `receive` call this just before a road frame is due."""
        self._subscriber.anticipate(ROAD_CAMERA_STATE, rehearse)

    def receive(self, timeout: float) -> list[CameraState]:
        """Wait for any message, and return the road frames announced since the last call, oldest first."""
        self._listen(timeout)
        deadline = time.monotonic() + WIDE_WAIT
        while self._road and self._wide_is_due(self._road[-1]) and (left := deadline - time.monotonic()) > 0:
            self._listen(left)
        arrived, self._road = self._road, []
        return arrived

    def frames(self, road: CameraState) -> tuple[Frame, Frame | None] | None:
        """The pixels of a road frame and of its wide frame; None if the road's are gone."""
        frame = self._road_reader.read(road)
        if frame is None:
            return None
        for wide in reversed(self._wide):
            if wide.tick == road.tick and wide.epoch == road.epoch:
                return frame, self._wide_reader.read(wide)
        return frame, None

    def __exit__(self, *exception: object) -> None:
        self._subscriber.close()

    def _wide_is_due(self, road: CameraState) -> bool:
        return bool(self._wide) and (self._wide[-1].epoch, self._wide[-1].tick) == (road.epoch, road.tick - 1)

    def _listen(self, timeout: float) -> None:
        for service, message in self._subscriber.poll(timeout):
            if service is ROAD_CAMERA_STATE and _has_picture(message):
                self._road.append(message)
            elif service is WIDE_ROAD_CAMERA_STATE and _has_picture(message) and message.valid:
                self._wide.append(message)
            elif service is CAR_STATE:
                self._car.hear(message, sent_ns(message))
            elif service is LIVE_CALIBRATION and self._follow_calibration:
                # The last angles stay when calibrationd dies: the mount has not moved because of that.
                usable = len(message.rpyCalib) == 3 and all(map(math.isfinite, message.rpyCalib))
                self.rpy = tuple(message.rpyCalib) if usable else self.rpy
                self.calibrated = usable and message.valid


def _has_picture(state: CameraState) -> bool:
    return state.slot is not None and _can_warp(state.intrinsics)


@lru_cache(maxsize=4)
def _can_warp(lens: Intrinsics) -> bool:
    finite = all(map(math.isfinite, (lens.fx, lens.fy, lens.cx, lens.cy, *lens.distortion)))
    return finite and min(lens.fx, lens.fy) > 0 and len(lens.distortion) in (0, 5)
