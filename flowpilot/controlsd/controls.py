"""From predictions to requests, warnings and alerts. No sockets and no clock, so replay and tests call it too."""

import math

from flowpilot.controlsd.alerts import (
    CAR_LOST_ALERT,
    NO_PREDICTIONS_ALERT,
    NOT_VALID_ALERT,
    UNLISTED_MODEL_ALERT,
    calibration_alert,
    warning_texts,
)
from flowpilot.controlsd.hazards import CollisionWarning, LaneDepartureWarning
from flowpilot.controlsd.lane_change import LaneChange
from flowpilot.settings import ControlsSettings
from messaging import CarState, ControlsState, LiveCalibration, ModelV2
from modeld.car import believable, could_be_true
from modeld.reasons import NO_PAIR, SPEED_MISMATCH, UNCALIBRATED, explain

MAX_PREDICTION_AGE = 0.13  # s since its picture was taken: one missed frame passes, two do not
MAX_SILENCE = 0.5  # s; when every frame is late, modeld publishes only one in six
MAX_DROPPED_PERCENT = 10.0

MAX_CURVATURE = 0.2  # 1/m
MAX_LATERAL_ACCELERATION = 3.0  # m/s^2
MAX_LATERAL_JERK = 5.0  # m/s^3
MIN_ACCELERATION, MAX_ACCELERATION = -3.5, 2.0  # m/s^2


class Controls:
    def __init__(self, settings: ControlsSettings) -> None:
        self._settings = settings
        self._last_valid: ModelV2 | None = None
        self._last_step: float | None = None
        self._curvature = 0.0
        self._collision = CollisionWarning()
        self._lane_departure = LaneDepartureWarning()
        self._lane_change = LaneChange()
        self._has_car = self._blinkers_known = False
        self.state = ControlsState()  # the last step's

    @property
    def desire(self) -> int:
        """What the model should be asked to do next."""
        return int(self._lane_change.desire)

    def step(
        self,
        now_ns: int,
        model: ModelV2 | None,
        car: CarState | None = None,
        calibration: LiveCalibration | None = None,
    ) -> ControlsState:
        """Decide from the newest message of each kind, with `car` as a `CarMonitor` gives it.

        `now_ns` is on the clock of `model.timestampEof`.
        """
        now = now_ns / 1e9
        elapsed = 0.0 if self._last_step is None else clamp(now - self._last_step, 0.0, MAX_PREDICTION_AGE)
        self._last_step = now

        car = believable(car)
        if car is not None:
            self._note_car(now, car)
        prediction = self._fresh_prediction(now_ns, model)
        # modeld has compared the speeds too, but the car may have spoken since.
        if prediction is None or (car and not could_be_true(prediction.velocity.x[0], car)):
            reason = SPEED_MISMATCH if prediction else invalid_reason(now_ns, model)
            state = self._stand_down(reason, calibration)
        else:
            state = self._follow(now, elapsed, prediction, car, calibration)
        if car is not None:
            state.vEgo, state.speedSource, state.blinkersKnown = car.vEgo, "car", self._blinkers_known
        elif self._has_car:
            state.alerts.append(CAR_LOST_ALERT)
        self.state = state
        return state

    def _note_car(self, now: float, car: CarState) -> None:
        self._has_car = True
        signalling = car.leftBlinker or car.rightBlinker
        self._blinkers_known |= car.blinkersKnown or signalling  # one blink shows that the source reads them
        if signalling:
            self._lane_departure.note_intent(now)

    def _stand_down(self, reason: str, calibration: LiveCalibration | None) -> ControlsState:
        """Nothing that came before a gap in the predictions counts after it."""
        self._curvature = 0.0
        self._lane_change.cancel()
        self._collision.reset()
        self._lane_departure.reset()
        # Driving straight mends nothing while the picture or the lens is wrong, so those are told first.
        if reason in ("", NO_PAIR, UNCALIBRATED) and (alert := calibration_alert(calibration)):
            return ControlsState(alerts=[alert])
        return ControlsState(alerts=[f"{NOT_VALID_ALERT}: {explain(reason)}" if reason else NO_PREDICTIONS_ALERT])

    def _follow(
        self, now: float, elapsed: float, prediction: ModelV2, car: CarState | None, calibration: LiveCalibration | None
    ) -> ControlsState:
        ego = car or CarState(vEgo=prediction.velocity.x[0])  # with no car interface, the model knows the speed
        obstacles = self._obstacles_to_engaging(prediction, calibration)
        if obstacles or car is None:
            self._lane_change.cancel()
        else:
            self._lane_change.update(now, prediction, car)
        if self.desire:
            self._lane_departure.note_intent(now)

        left, right = self._lane_departure.update(now, prediction, ego)
        self._curvature = limit_curvature(prediction.action.desiredCurvature, self._curvature, ego.vEgo, elapsed)
        state = ControlsState(
            valid=not obstacles,  # so that a reader who checks nothing else is safe
            engageable=not obstacles,
            desiredCurvature=self._curvature,
            desiredAcceleration=clamp(prediction.action.desiredAcceleration, MIN_ACCELERATION, MAX_ACCELERATION),
            forwardCollisionWarning=self._collision.update(now, prediction, ego),
            leftLaneDeparture=left,
            rightLaneDeparture=right,
            desire=self.desire,
            laneChangeState=self._lane_change.state,
            laneChangeDirection=self._lane_change.direction,
            vEgo=ego.vEgo,
            speedSource="model",
        )
        state.alerts = warning_texts(state) + obstacles
        return state

    def _fresh_prediction(self, now_ns: int, model: ModelV2 | None) -> ModelV2 | None:
        """The last valid prediction, for as long as it still describes the road."""
        if model is not None and model.valid and is_complete(model):
            self._last_valid = model
        if self._last_valid is not None and is_fresh(now_ns, self._last_valid):
            return self._last_valid
        return None

    def _obstacles_to_engaging(self, prediction: ModelV2, calibration: LiveCalibration | None) -> list[str]:
        obstacles = []
        if alert := calibration_alert(calibration):
            obstacles.append(alert)
        if prediction.frameDropPerc > MAX_DROPPED_PERCENT:
            obstacles.append(f"The model is lagging: it misses over {MAX_DROPPED_PERCENT:.0f} % of frames")
        if not (prediction.modelListed or self._settings.allow_unlisted_model):
            obstacles.append(UNLISTED_MODEL_ALERT)
        return obstacles


def is_fresh(now_ns: int, model: ModelV2) -> bool:
    return abs(now_ns - model.timestampEof) / 1e9 <= MAX_PREDICTION_AGE


def is_complete(model: ModelV2) -> bool:
    """Anything can publish on a socket, so check what is about to be used."""
    action, speeds = model.action, model.velocity.x
    return bool(speeds) and math.isfinite(speeds[0] + action.desiredCurvature + action.desiredAcceleration)


def invalid_reason(now_ns: int, model: ModelV2 | None) -> str:
    """Why modeld's newest prediction is not valid; empty if modeld has fallen silent."""
    if model is None:
        return ""
    # By the time of its publishing, since a late prediction's picture may be of any age.
    since_published = (now_ns - model.timestampEof) / 1e9 - model.latency
    return model.invalidReason if abs(since_published) <= MAX_SILENCE else ""


def limit_curvature(wanted: float, previous: float, speed: float, elapsed: float) -> float:
    """Keep the sideways acceleration, which is curvature * speed^2, and its rate of change comfortable."""
    speed = max(speed, 1.0)
    max_change = MAX_LATERAL_JERK * elapsed / speed / speed
    max_curvature = min(MAX_LATERAL_ACCELERATION / speed / speed, MAX_CURVATURE)
    curvature = clamp(wanted, previous - max_change, previous + max_change)
    return clamp(curvature, -max_curvature, max_curvature)


def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
