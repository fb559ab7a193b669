"""The sockets and the clock round `Controls`."""

import time
from collections.abc import Callable

from flowpilot.controlsd.controls import Controls
from flowpilot.settings import ControlsSettings
from messaging import CAR_STATE, CONTROLS_STATE, LIVE_CALIBRATION, MODEL_V2, Publisher, Subscriber

PERIOD = 1 / CONTROLS_STATE.rate


def run(settings: ControlsSettings, heartbeat: Callable[[float], None]) -> None:
    controls = Controls(settings)
    with Subscriber(MODEL_V2, CAR_STATE, LIVE_CALIBRATION) as inputs, Publisher(CONTROLS_STATE) as output:
        while True:
            # Wait for the clock, never for the model: a silent model is what must be noticed.
            time.sleep(PERIOD - time.monotonic() % PERIOD)
            inputs.poll(timeout=0)
            state = controls.step(
                time.monotonic_ns(),
                model=inputs[MODEL_V2].message,
                car=inputs[CAR_STATE].message if inputs[CAR_STATE].valid else None,
                calibration=inputs[LIVE_CALIBRATION].message,
            )
            output.send(state)
            heartbeat(1.0)
