"""From predictions to requests, warnings and alerts. No sockets and no clock, so replay and tests call it too."""

import math

from flowpilot.controlsd.hazards import CollisionWarning, LaneDepartureWarning
from flowpilot.controlsd.lane_change import LaneChange
from flowpilot.settings import ControlsSettings
from messaging import CarState, ControlsState, LiveCalibration, ModelV2

MAX_PREDICTION_AGE = 0.13  # s since its picture was taken: one missed frame passes, two do not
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
        """Decide from the newest message of each kind. `now_ns` is on the clock of `model.timestampEof`."""
        now = now_ns / 1e9
        elapsed = 0.0 if self._last_step is None else clamp(now - self._last_step, 0.0, MAX_PREDICTION_AGE)
        self._last_step = now

        prediction = self._fresh_prediction(now_ns, model)
        if prediction is None:
            self._curvature = 0.0
            self._lane_change.cancel()
            return ControlsState(alerts=[calibration_alert(calibration) or missing_prediction_alert(now_ns, model)])

        if car is None or not math.isfinite(car.vEgo + car.aEgo):
            car = CarState(vEgo=prediction.velocity.x[0])  # with no car interface, the model knows the speed

        obstacles = self._obstacles_to_engaging(prediction, calibration)
        if obstacles:
            self._lane_change.cancel()
        else:
            self._lane_change.update(now, prediction, car)

        collision = self._collision.update(now, prediction, car)
        left, right = self._lane_departure.update(now, prediction, car, changing_lanes=self.desire != 0)
        warnings = {
            "Brake! Risk of collision": collision,
            "Leaving the lane on the left": left,
            "Leaving the lane on the right": right,
        }
        self._curvature = limit_curvature(prediction.action.desiredCurvature, self._curvature, car.vEgo, elapsed)
        return ControlsState(
            valid=not obstacles,  # so that a reader who checks nothing else is safe
            engageable=not obstacles,
            desiredCurvature=self._curvature,
            desiredAcceleration=clamp(prediction.action.desiredAcceleration, MIN_ACCELERATION, MAX_ACCELERATION),
            forwardCollisionWarning=collision,
            leftLaneDeparture=left,
            rightLaneDeparture=right,
            desire=self.desire,
            alerts=[text for text, raised in warnings.items() if raised] + obstacles,
        )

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
            obstacles.append("Not engageable: this model is not one of comma's releases")
        return obstacles


def is_fresh(now_ns: int, model: ModelV2) -> bool:
    return abs(now_ns - model.timestampEof) / 1e9 <= MAX_PREDICTION_AGE


def is_complete(model: ModelV2) -> bool:
    """Anything can publish on a socket, so check what is about to be used."""
    action, speeds = model.action, model.velocity.x
    return bool(speeds) and math.isfinite(speeds[0] + action.desiredCurvature + action.desiredAcceleration)


def calibration_alert(calibration: LiveCalibration | None) -> str | None:
    if calibration is None or calibration.calStatus == "calibrated":
        return None
    if calibration.calStatus == "invalid":
        return "The camera points too far off the road: aim it straight ahead"
    cause = "The camera moved. " if calibration.calStatus == "recalibrating" else ""
    return f"{cause}Calibrating, {calibration.calPerc} %: drive straight, above 25 km/h"


def missing_prediction_alert(now_ns: int, model: ModelV2 | None) -> str:
    if model is not None and model.invalidReason and is_fresh(now_ns, model):
        return f"Predictions are not valid: {model.invalidReason}"
    return "No predictions"


def limit_curvature(wanted: float, previous: float, speed: float, elapsed: float) -> float:
    """Keep the sideways acceleration, which is curvature * speed^2, and its rate of change comfortable."""
    speed = max(speed, 1.0)
    max_change = MAX_LATERAL_JERK * elapsed / speed / speed
    max_curvature = min(MAX_LATERAL_ACCELERATION / speed / speed, MAX_CURVATURE)
    curvature = clamp(wanted, previous - max_change, previous + max_change)
    return clamp(curvature, -max_curvature, max_curvature)


def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
