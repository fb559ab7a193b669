"""What to believe of `carState`, and whether the model's own speed agrees with it and with what cars can do.

modeld, controlsd, calibrationd and replay all hear the car through `CarMonitor`.
"""

import logging
import math
import statistics
from collections import deque

import msgspec

from messaging import CAR_STATE, FRAME_RATE, CarState
from messaging.pace import Pace

log = logging.getLogger(__name__)

# What a road car can do. Car interfaces send far larger values, such as 655.35 and 327.67, for "no signal".
MAX_SPEED = 90.0  # m/s
MAX_REVERSE_SPEED = 10.0  # m/s
MAX_ACCELERATION, MAX_BRAKING = 8.0, 12.0  # m/s^2

MAX_AGE = 5.0  # s since a speed was measured; an older one says nothing about now
# A source that states no delay is taken to lag by a few of its periods, as polled and filtered speeds do.
UNSTATED_DELAY_PERIODS, MAX_UNSTATED_DELAY = 3, 1.5

# Two speeds disagree if they differ by more than both of these.
TOLERANCE = 5.0  # m/s
RELATIVE_TOLERANCE = 0.4  # of the car's speed
# A wrong lens leaves the speed wavering round that limit, so for a while after a disagreement the limit is tighter.
DOUBT_SECONDS, DOUBTING_SHARE = 1.0, 0.5

# A speed has collapsed if it is under this share of what it was a moment ago, and lower by more than brakes explain.
COLLAPSED_SHARE, MIN_COLLAPSE = 0.3, 10.0  # the latter in m/s
EARLIEST_BEFORE, LATEST_BEFORE = 0.87, 0.48  # s; a model's history spreads the fall over some frames
STEADY_SHARE, LASTING_FRAMES = 0.25, 3  # a speed that was jumping about, or dips under a wiper, proves nothing


class CarMonitor:
    """The car's state, for as long as it is fresh by its source's own rate."""

    def __init__(self, *, warn: bool = False) -> None:
        self._pace = Pace(CAR_STATE)
        self._newest: CarState | None = None
        self._warn = warn  # of impossible values; one listener doing so is enough

    def hear(self, state: CarState, sent_ns: int) -> None:
        """Take each message in turn. One with an impossible speed is passed over, so the one before it still counts."""
        if not state.valid:
            self._newest = None
            return
        believed = believable(state)
        if believed is not state and self._warn:
            self._warn = False
            log.warning("ignoring what no car does: carState has vEgo %g m/s, aEgo %g m/s^2", state.vEgo, state.aEgo)
        if believed is not None:
            self._newest = believed
            self._pace.note(sent_ns / 1e9)

    def state(self, now_ns: int) -> CarState | None:
        """The newest state as of now: its `delay` is how long ago its speed may have been measured."""
        state, waited = self._newest, now_ns / 1e9 - self._pace.newest
        if state is None or abs(waited) >= self._pace.patience:
            return None
        unstated = min(UNSTATED_DELAY_PERIODS * self._pace.period, MAX_UNSTATED_DELAY)
        age = max(waited, 0.0) + (state.delay if state.delay > 0 else unstated)
        return msgspec.structs.replace(state, logMonoTime=now_ns, delay=age) if age <= MAX_AGE else None


def believable(state: CarState | None) -> CarState | None:
    """None if the speed is impossible. An impossible acceleration becomes 0, since the speed is still of use."""
    if state is None or not -MAX_REVERSE_SPEED <= state.vEgo <= MAX_SPEED:
        return None
    return state if -MAX_BRAKING <= state.aEgo <= MAX_ACCELERATION else msgspec.structs.replace(state, aEgo=0.0)


def could_be_true(speed: float, car: CarState) -> bool:
    """Whether the car can be near `speed` now, however hard it has braked or sped up since its own was measured."""
    measured = abs(car.vEgo)
    lowest, highest = max(measured - MAX_BRAKING * car.delay, 0.0), measured + MAX_ACCELERATION * car.delay
    return _excess(_unsigned(speed), lowest, highest) <= _tolerance(car)


class SpeedCheck:
    """Compares the car's speed with what the model saw when it was measured, which for a slow source is long ago."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, float]] = deque(maxlen=math.ceil(MAX_AGE * FRAME_RATE) + 1)  # (s, m/s)
        self._doubt_until = -math.inf

    def agrees(self, time_ns: int, speed: float, car: CarState | None) -> bool:
        """Take the model's speed in one frame. True if there is no car to disagree with."""
        now = time_ns / 1e9
        self._seen.append((now, _unsigned(speed)))
        if car is None:
            return True
        if not (could_be_true(speed, car) and self._saw(car, now, _tolerance(car))):
            self._doubt_until = now + DOUBT_SECONDS
            return False
        return now >= self._doubt_until or self._saw(car, now, DOUBTING_SHARE * _tolerance(car))

    def _saw(self, car: CarState, now: float, tolerance: float) -> bool:
        """Whether the model was that near the car's speed at some moment when it may have been measured."""
        measured, lowest, highest = abs(car.vEgo), math.inf, -math.inf
        for time, seen in reversed(self._seen):
            lowest, highest = min(lowest, seen), max(highest, seen)
            if _excess(measured, lowest, highest) <= tolerance:
                return True
            if time <= now - car.delay:
                return False
        unseen = car.delay - (now - time)  # s by which the measurement may precede the model's first frame
        return _excess(measured, lowest - MAX_ACCELERATION * unseen, highest + MAX_BRAKING * unseen) <= tolerance


class DeadStopCheck:
    """No car stops dead. This catches a frozen picture that grain or a codec's flicker hid from camerad."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=FRAME_RATE)
        self._speeds: deque[float] = deque(maxlen=FRAME_RATE)
        self._limit = 0.0  # m/s; slower than this, the picture still stands
        self._until = -math.inf

    def has_stopped_dead(self, time_ns: int, speed: float, car: CarState | None) -> bool:
        """Take the model's speed in one frame. A car that reports has the last word."""
        now = time_ns / 1e9
        self._times.append(now)
        self._speeds.append(speed)
        if car is not None:
            self._limit = 0.0
        elif now >= self._until:
            self._limit = self._collapse_limit(now)
        if has_stopped := abs(speed) < self._limit:
            self._until = now + DOUBT_SECONDS
        return has_stopped

    def _collapse_limit(self, now: float) -> float:
        """0 unless a steady speed has just collapsed."""
        if max(self._speeds) - abs(self._speeds[-1]) < MIN_COLLAPSE:  # as on nearly every frame
            return 0.0
        seen = zip(self._times, self._speeds, strict=True)
        earlier = [speed for time, speed in seen if LATEST_BEFORE <= now - time <= EARLIEST_BEFORE]
        if len(earlier) < LASTING_FRAMES:
            return 0.0
        before = statistics.median(earlier)
        after = max(map(abs, list(self._speeds)[-LASTING_FRAMES:]))
        was_steady = max(earlier) - min(earlier) < STEADY_SHARE * before
        has_collapsed = after < min(COLLAPSED_SHARE * before, before - MIN_COLLAPSE)
        return COLLAPSED_SHARE * before if was_steady and has_collapsed else 0.0


def _unsigned(speed: float) -> float:
    """Most cars report reversing as a positive speed. Faster than a car reverses, the camera faces backwards."""
    return abs(speed) if speed >= -MAX_REVERSE_SPEED else speed


def _tolerance(car: CarState) -> float:
    return max(TOLERANCE, RELATIVE_TOLERANCE * abs(car.vEgo))


def _excess(speed: float, lowest: float, highest: float) -> float:
    """How far outside that range the speed lies."""
    return max(lowest - speed, speed - highest)
