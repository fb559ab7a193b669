"""Mount angles from odometry: on a straight road, the direction in which the camera moves is the car's forward axis."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from messaging import CameraOdometry, LiveCalibration
from modeld.geometry import euler, rotation

Angles = tuple[float, float, float]  # roll, pitch, yaw

MIN_SPEED = 6.7  # m/s, 15 mph
MAX_YAW_RATE = math.radians(2)
MAX_HEADING_STD = math.radians(1)

BLOCK_SAMPLES = 100
BLOCKS_NEEDED = 5
BLOCKS_KEPT = 50

# The mounts that comma's models were trained on.
PITCH_LIMITS = (-0.0907, 0.17)
YAW_LIMITS = (-0.0691, 0.0691)
LIMIT_MARGIN = 0.005
# Blocks that differ by more than this did not come from one mount.
MAX_PITCH_SPREAD = math.radians(4)
MAX_YAW_SPREAD = math.radians(2)


class Progress(msgspec.Struct, frozen=True):
    """All that is worth keeping over a restart."""

    blocks: tuple[Angles, ...] = ()  # the median angles of each five seconds of straight driving, oldest first
    moved: bool = False  # earlier blocks were discarded because the mount moved


class Calibrator:
    """Learns the angles, going on from `progress`; or reports `fixed` angles and learns nothing."""

    def __init__(self, progress: Progress | None = None, fixed: Sequence[float] | None = None) -> None:
        self._fixed = fixed
        self._samples: list[Angles] = []
        self._adopt(progress or Progress())

    def step(self, odometry: CameraOdometry, v_ego: float | None = None) -> LiveCalibration:
        """Take one frame's odometry. Without `v_ego`, the model's own speed says whether the car is moving."""
        if self._fixed is None and self._is_informative(odometry, v_ego):
            roll, pitch, yaw = observed_angles(odometry, odometry.rpyCalib or self._rpy)
            self._samples.append((roll, _clip(pitch, PITCH_LIMITS), _clip(yaw, YAW_LIMITS)))
            if len(self._samples) == BLOCK_SAMPLES:
                self._finish_block()
        return self.state()

    def state(self) -> LiveCalibration:
        if self._fixed is not None:
            return LiveCalibration(valid=True, calStatus="calibrated", calPerc=100, rpyCalib=list(self._fixed))
        blocks = len(self.progress.blocks)
        status = self._status()
        return LiveCalibration(
            valid=status == "calibrated",
            calStatus=status,
            calPerc=min(100, 100 * (blocks * BLOCK_SAMPLES + len(self._samples)) // (BLOCKS_NEEDED * BLOCK_SAMPLES)),
            validBlocks=blocks,
            rpyCalib=self._rpy,
            rpyCalibSpread=self._spread,
        )

    def _status(self) -> Literal["uncalibrated", "calibrated", "invalid", "recalibrating"]:
        if len(self.progress.blocks) < BLOCKS_NEEDED:
            return "recalibrating" if self.progress.moved else "uncalibrated"
        _, pitch, yaw = self._rpy
        within_limits = PITCH_LIMITS[0] < pitch < PITCH_LIMITS[1] and YAW_LIMITS[0] < yaw < YAW_LIMITS[1]
        return "calibrated" if within_limits else "invalid"

    def _is_informative(self, odometry: CameraOdometry, v_ego: float | None) -> bool:
        trans, rot, std = odometry.trans, odometry.rot, odometry.transStd
        if not (odometry.valid and len(trans) == len(rot) == len(std) == 3 and len(odometry.rpyCalib) in (0, 3)):
            return False
        if not math.isfinite(sum(trans + rot + std + odometry.rpyCalib)):
            return False
        fast = trans[0] > MIN_SPEED and (v_ego is None or v_ego > MIN_SPEED)
        straight = abs(rot[2]) < MAX_YAW_RATE
        # Only once calibrated: a model is always unsure of a wrongly warped picture.
        sure = math.atan2(std[1], trans[0]) < MAX_HEADING_STD
        return fast and straight and (sure or self._status() != "calibrated")

    def _finish_block(self) -> None:
        block: Angles = tuple(np.median(self._samples, axis=0).tolist())
        self._samples.clear()
        blocks = (*self.progress.blocks, block)[-BLOCKS_KEPT:]
        _, pitch_spread, yaw_spread = np.ptp(blocks, axis=0)
        if pitch_spread > MAX_PITCH_SPREAD or yaw_spread > MAX_YAW_SPREAD:
            self._adopt(Progress((block,), moved=self.progress.moved or len(blocks) > BLOCKS_NEEDED))
        else:
            self._adopt(Progress(blocks, moved=self.progress.moved))

    def _adopt(self, progress: Progress) -> None:
        self.progress = progress
        blocks = progress.blocks or ((0.0, 0.0, 0.0),)
        self._rpy: list[float] = np.median(blocks, axis=0).tolist()  # the first block sees a wrongly warped road
        self._spread: list[float] = np.ptp(blocks, axis=0).tolist()


def observed_angles(odometry: CameraOdometry, rpy: Sequence[float]) -> Angles:
    """The mount angles that one frame suggests, given the angles `rpy` that it was warped with."""
    forward, right, down = odometry.trans
    residual = (0.0, -math.atan2(down, forward), math.atan2(right, forward))
    _, pitch, yaw = euler(rotation(rpy) @ rotation(residual))
    return 0.0, float(pitch), float(yaw)  # a direction of travel does not show roll


def _clip(angle: float, limits: tuple[float, float]) -> float:
    return min(max(angle, limits[0] - LIMIT_MARGIN), limits[1] + LIMIT_MARGIN)
