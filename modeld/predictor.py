"""The socket-free step from a frame to predictions, which the daemon and replay share."""

import logging
import time
from collections.abc import Sequence
from copy import copy

import msgspec
import numpy as np

from messaging import CameraOdometry, CameraState, CarState, ControlsState, Frame, ModelV2, Pixels
from messaging.codec import encode
from messaging.packing import unpacked
from modeld.backends.base import Backend, View
from modeld.backends.selection import choose_backend
from modeld.car import DeadStopCheck, SpeedCheck, believable
from modeld.config import ModelOptions
from modeld.decoding.action import ActionFilter
from modeld.decoding.heads import SPEED, Decoder, is_finite
from modeld.decoding.quantities import Vector
from modeld.decoding.trends import Confidence, HardBrake
from modeld.geometry import visible_share
from modeld.models.generations import ACTION_TIMES, IMAGES, LATERAL_CONTROL, PULSE, TRAFFIC
from modeld.models.model import load_model
from modeld.reasons import (
    CAMERA_FAULT,
    DEAD_STOP,
    NO_PAIR,
    NON_FINITE,
    OUTSIDE_PICTURE,
    SPEED_MISMATCH,
    TINY_FOCAL,
    TORN,
    UNCALIBRATED,
    UNKNOWN_LENS,
)
from modeld.timeline import Picture, Timeline

log = logging.getLogger(__name__)

LEVEL = (0.0, 0.0, 0.0)
MIN_VISIBLE_SHARE = 0.5  # of the model's view
# No lens in millimetres is longer than this. In pixels, it makes a picture of any real size over 125 degrees wide.
LONGEST_LENS_MM, WIDEST_IN_FOCALS = 70, 4
PULSES = [tuple(float(index == desire != 0) for index in range(8)) for desire in range(8)]


class Tick(msgspec.Struct, frozen=True):
    """What a step knows before the network has run."""

    frames: list[Frame]
    picture: Picture
    time_scale: float | None  # see Timeline.time_scale
    fault: str  # of its place in the sequence
    calibrated: bool
    car: CarState | None
    controls: ControlsState | None


class Outcome(msgspec.Struct, frozen=True):
    """What a step leaves to the histories."""

    kept: bool  # its result enters them
    picture: Picture | None  # None if it was unsound


class Predictor:
    """A model on a back end, with its histories. Give it every frame in order, through `step` or `skip`."""

    def __init__(self, options: ModelOptions, backend: Backend | None = None) -> None:
        self._options = options
        self.model = backend.model if backend else load_model(options.model)
        self.camera_faults = 0
        # A graph that keeps its images in a form that we do not know can take a picture only by running on it.
        self._opaque_images = IMAGES not in self.model.interface.queues | self.model.interface.own_queues
        self._decoder = Decoder(self.model.interface.layout, self.model.rules.line_times)
        self._zeros = np.zeros(max(span.stop for span in self.model.interface.layout.values()), np.float32)
        self.use(backend or choose_backend(self.model, options))
        if self.model.notice:
            log.warning("%s", self.model.notice)

    def use(self, backend: Backend) -> None:
        """Go on with another back end, from empty histories."""
        self.backend = backend
        self._understudy: Predictor | None = None  # a copy that rehearses, with trends of its own
        self._written: dict[str, tuple[float, ...]] = {}
        self.reset()

    @property
    def backend_name(self) -> str:
        return self.backend.name

    def reset(self) -> None:
        """Forget every frame so far."""
        self._timeline = Timeline(self.model.interface.generation.image_step)
        self._last_tick: Tick | None = None
        self._unsettled: Outcome | None = None  # the last step's, until it has entered the histories
        self._clear_histories()

    def step(
        self,
        road: Frame,
        wide: Frame | None = None,
        *,
        rpy: Sequence[float] | None = None,
        calibrated: bool = True,
        car: CarState | None = None,
        controls: ControlsState | None = None,
        lateral_delay: float | None = None,
        packed: bool = False,
    ) -> tuple[ModelV2, CameraOdometry]:
        """Predict from one tick's frames.

        `rpy` is the mount's angles, and `calibrated` whether they can be trusted yet. `car` comes from a
        `CarMonitor`; without it, the model's own speed stands in. `controls` says what the model is asked to do,
        and `lateral_delay` replaces the option of that name.
        Both messages are valid unless their `invalidReason` says otherwise; there is no deadline.
        `packed` ones come sooner, but are only for publishing before the next step.
        """
        started = time.perf_counter()
        angles = LEVEL if rpy is None else tuple(rpy)
        fault = self._enter_tick(road.state, angles)
        car = believable(car)
        desire = controls.desire if controls else 0
        self._action.set_lateral_delay(self._options.lateral_delay if lateral_delay is None else lateral_delay)
        self._write_inputs(desire, car.vEgo if car else self._own_speed)
        frames, picture = self._warp(road, wide, angles)
        time_scale = self._timeline.time_scale(picture)
        tick = self._last_tick = Tick(frames, picture, time_scale, fault, calibrated and rpy is not None, car, controls)
        vector = self.backend.execute_with(self._rehearse) if packed else self.backend.execute()
        executed = time.perf_counter()
        model, odometry = self._conclude(tick, vector, packed)
        model.networkTime, model.modelExecutionTime = executed - started, time.perf_counter() - started
        return model, odometry

    def skip(self, road: Frame, wide: Frame | None = None, *, rpy: Sequence[float] | None = None) -> None:
        """Warp a frame for which there is no time into the history, so that later frames can pair with it."""
        angles = LEVEL if rpy is None else tuple(rpy)
        fault = self._enter_tick(road.state, angles)
        frames, picture = self._warp(road, wide, angles)
        self._pass_tick(picture)
        self._last_tick = None  # its frames may be of an earlier ring
        if fault or _frame_fault(frames):  # asked only now that the device has surely read the pixels
            self._timeline.forget_pictures()

    def settle(self) -> None:
        """Move the histories on now, or the next frame will have to. After an unsound step that takes milliseconds."""
        outcome, self._unsettled = self._unsettled, None
        if outcome and outcome.kept:
            self.backend.advance()
            self._timeline.record(outcome.picture)
        elif outcome:
            self._pass_tick(outcome.picture)

    def warm_up(self, rpy: Sequence[float] | None = None) -> None:
        """Get ready for a frame like the last, with these angles. It changes no result, but ends packed messages."""
        if self._last_tick:
            self.settle()
            self._rehearse()
            self.backend.warm_up(*_pictures_and_views(self._last_tick.frames, LEVEL if rpy is None else tuple(rpy)))

    def _rehearse(self) -> None:
        """Run what follows the network once for nothing: from warm caches it is several times as fast."""
        assert self._last_tick
        if self._understudy is None:
            self._understudy = copy(self)
            self._understudy._clear_trends()
        encode(self._understudy._conclude(self._last_tick, self._zeros, packed=True)[0])

    def _conclude(self, tick: Tick, vector: Vector, packed: bool) -> tuple[ModelV2, CameraOdometry]:
        """The messages for the network's output, and the verdict on them. The back end is left alone."""
        frames, angles = tick.frames, tick.picture.rpy
        fault, finite = tick.fault or _frame_fault(frames), is_finite(vector)
        reason = fault or ("" if finite else NON_FINITE) or ("" if tick.time_scale else NO_PAIR)
        model, odometry = self._decoder.decode(vector if finite else self._zeros, tick.time_scale or 1.0)
        if not packed:
            model, odometry = unpacked(model), unpacked(odometry)
        kept = not reason or (reason == NO_PAIR and self._opaque_images)
        self._unsettled = Outcome(kept, None if fault else tick.picture)
        if not reason:
            self._desire = tick.controls.desire if tick.controls else 0
            speed_fault = self._follow_trends(model, frames[0].state, tick.car)
            reason = _geometry_fault(frames, angles) or speed_fault

        # Odometry is told in the frame of `rpyCalib`, right or wrong. Wrong angles also explain a wrong speed.
        odometry.invalidReason = reason
        model.invalidReason = UNCALIBRATED if reason in ("", SPEED_MISMATCH) and not tick.calibrated else reason
        self._label(model, odometry, frames, angles, tick.controls)
        return model, odometry

    def _follow_trends(self, model: ModelV2, state: CameraState, car: CarState | None) -> str:
        """Fill in what rests on several sound frames. Returns what is wrong with the model's speed."""
        heads = self._decoder
        self._own_speed = heads.translation[0]
        self._action.update(heads, car.vEgo if car else self._own_speed)
        # The model tells its own speed twice, and readers use both.
        agrees = self._odometry_check.agrees(state.timestampSource, self._own_speed, car)
        agrees &= self._plan_check.agrees(state.timestampSource, heads.plan[SPEED][0], car)
        stopped_dead = self._dead_stop_check.has_stopped_dead(state.timestampSource, self._own_speed, car)
        fault = DEAD_STOP if stopped_dead else "" if agrees else SPEED_MISMATCH
        model.meta.hardBrakePredicted = self._hard_brake.update(heads.disengage, believed=not fault)
        model.confidence = self._confidence.update(heads.disengage, state.frameId)
        return fault

    def _label(
        self,
        model: ModelV2,
        odometry: CameraOdometry,
        frames: list[Frame],
        angles: tuple[float, ...],
        controls: ControlsState | None,
    ) -> None:
        """Fill in what does not come from the network."""
        road, backend = frames[0].state, self.backend
        for message in (model, odometry):
            message.valid = not message.invalidReason
            message.frameId, message.timestampEof, message.rpyCalib = road.frameId, road.timestampEof, list(angles)
        model.frameIdExtra, model.cameraFaults = frames[-1].state.frameId, self.camera_faults
        model.model, model.modelSha256, model.modelListed = self.model.name, self.model.sha256, self.model.official
        model.backend, model.backendDevice, model.backendNote = backend.name, backend.device, backend.note
        model.action = self._action.last
        if controls:
            model.meta.laneChangeState = controls.laneChangeState
            model.meta.laneChangeDirection = controls.laneChangeDirection

    def _clear_histories(self) -> None:
        self.backend.reset()
        self._clear_trends()

    def _clear_trends(self) -> None:
        self._action = ActionFilter(self.model.rules, self._options)
        self._hard_brake = HardBrake(self.model.rules.hard_brake_frames)
        self._confidence = Confidence()
        self._odometry_check, self._plan_check = SpeedCheck(), SpeedCheck()
        self._dead_stop_check = DeadStopCheck()
        self._desire, self._own_speed = 0, 0.0  # of the last step whose result was kept

    def _enter_tick(self, state: CameraState, rpy: tuple[float, ...]) -> str:
        """Bring the histories up to this frame's tick. Returns what is wrong with its place in the sequence."""
        self.settle()
        faulty = self._timeline.is_camera_fault(state)
        self.camera_faults += faulty
        missed = self._timeline.move_to(state, rpy)
        if missed is None:
            self._clear_histories()
        elif missed:
            self._pass_tick(None, missed)
        return CAMERA_FAULT if faulty else ""

    def _pass_tick(self, picture: Picture | None, ticks: int = 1) -> None:
        """End a tick whose result stays out of the histories. Its picture enters them, if it is sound."""
        self.backend.skip(ticks, warped=picture is not None)
        self._timeline.record(picture, ticks)
        if self._opaque_images:
            self._timeline.forget_pictures()

    def _warp(self, road: Frame, wide: Frame | None, angles: tuple[float, ...]) -> tuple[list[Frame], Picture]:
        frames = [road, wide or road][: self.model.interface.cameras]
        self.backend.warp(*_pictures_and_views(frames, angles))
        wide_time = None if frames[-1] is road else frames[-1].state.timestampSource
        return frames, Picture(road.state.timestampSource, angles, wide_time)

    def _write_inputs(self, desire: int, speed: float) -> None:
        action = self._action
        values = {
            # A held desire pulses once, on the first step whose result is kept.
            PULSE: PULSES[desire if desire != self._desire and 0 <= desire < len(PULSES) else 0],
            TRAFFIC: (0.0, 1.0) if self._options.right_hand_drive else (1.0, 0.0),
            LATERAL_CONTROL: (speed if self.model.rules.negative_speed else max(speed, 0.0), action.lateral_delay),
            ACTION_TIMES: (action.lateral_time, action.longitudinal_time),
        }
        for name, value in values.items():
            if name in self.model.interface.inputs and value != self._written.get(name):
                self.backend.write(name, np.array(value, np.float32))
                self._written[name] = value


def _pictures_and_views(frames: list[Frame], angles: tuple[float, ...]) -> tuple[list[Pixels], tuple[View, ...]]:
    views = [View(frame.state.intrinsics, index, angles) for index, frame in enumerate(frames)]
    return [frame.pixels for frame in frames], tuple(views)


def _frame_fault(frames: list[Frame]) -> str:
    for frame in frames:
        if not frame.intact():
            return TORN
        if not frame.state.valid:
            return frame.state.invalidReason or "invalid frame"
    return ""


def _geometry_fault(frames: list[Frame], rpy: tuple[float, ...]) -> str:
    """A road frame that stands in for the wide one is not expected to fill the wide view."""
    for index, frame in enumerate(frames[:1] if frames[-1] is frames[0] else frames):
        state, lens = frame.state, frame.state.intrinsics
        if lens.fx <= LONGEST_LENS_MM and state.width > WIDEST_IN_FOCALS * lens.fx:
            return TINY_FOCAL
        if visible_share(lens, state.width, state.height, rpy, index) < MIN_VISIBLE_SHARE:
            return OUTSIDE_PICTURE
    return "" if frames[0].state.intrinsics.known and frames[-1].state.intrinsics.known else UNKNOWN_LENS
