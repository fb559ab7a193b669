"""What controlsd tells the driver."""

from messaging import ControlsState, LiveCalibration

UNLISTED_MODEL_ALERT = "Not engageable: this model is not one of comma's releases"
NOT_VALID_ALERT, NO_PREDICTIONS_ALERT = "Predictions are not valid", "No predictions"  # the first gets a reason
CAR_LOST_ALERT = "The car's speed is lost: going by the camera alone"


def warning_texts(state: ControlsState) -> list[str]:
    """The warnings that are raised, the most urgent first."""
    warnings = {
        "Brake! Risk of collision": state.forwardCollisionWarning,
        "Leaving the lane on the left": state.leftLaneDeparture,
        "Leaving the lane on the right": state.rightLaneDeparture,
    }
    return [text for text, raised in warnings.items() if raised]


def calibration_alert(calibration: LiveCalibration | None) -> str | None:
    if calibration is None or calibration.calStatus == "calibrated":
        return None
    if calibration.calStatus == "invalid":
        return "The camera points too far off the road: aim it straight ahead"
    cause = "The camera moved. " if calibration.calStatus == "recalibrating" else ""
    task = "Checking the mount" if calibration.confirming else "Calibrating"
    return f"{cause}{task}, {calibration.calPerc} %: drive straight, above 25 km/h"
