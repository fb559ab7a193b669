"""The sockets and the storage round `Calibrator`."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from flowpilot.calibrationd import store
from flowpilot.calibrationd.calibrator import Calibrator
from messaging import CAMERA_ODOMETRY, CAR_STATE, LIVE_CALIBRATION, Publisher, Subscriber

PERIOD = 1 / LIVE_CALIBRATION.rate
SLOW_DISK_SECONDS = 10.0


def run(path: Path, fixed: Sequence[float] | None, heartbeat: Callable[[float], None]) -> None:
    stored = store.load(path)
    calibrator = Calibrator(stored, fixed)
    with Subscriber(CAMERA_ODOMETRY, CAR_STATE, conflate=False) as inputs, Publisher(LIVE_CALIBRATION) as output:
        while True:
            news = inputs.poll(timeout=0)
            car = inputs[CAR_STATE].message if inputs[CAR_STATE].valid else None
            for service, message in news:
                if service is CAMERA_ODOMETRY:
                    calibrator.step(message, car.vEgo if car else None)
            output.send(calibrator.state())
            if calibrator.progress != stored:
                heartbeat(SLOW_DISK_SECONDS)
                stored = calibrator.progress
                store.save(path, stored)
            heartbeat(1.0)
            time.sleep(PERIOD - time.monotonic() % PERIOD)
