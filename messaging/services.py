"""The service table: every stream's name, message type and rate."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from messaging import messages
from messaging.errors import MessagingError

M = TypeVar("M", bound=messages.Message)

FRAME_RATE = 20
TICK_NS = 1_000_000_000 // FRAME_RATE


@dataclass(frozen=True)
class Service(Generic[M]):
    name: str
    type: type[M]
    rate: float  # Hz
    port_offset: int  # added to the base port when served over TCP; never reused


ROAD_CAMERA_STATE = Service("roadCameraState", messages.CameraState, FRAME_RATE, 0)
WIDE_ROAD_CAMERA_STATE = Service("wideRoadCameraState", messages.CameraState, FRAME_RATE, 1)
MODEL_V2 = Service("modelV2", messages.ModelV2, FRAME_RATE, 2)
CAMERA_ODOMETRY = Service("cameraOdometry", messages.CameraOdometry, FRAME_RATE, 3)
LIVE_CALIBRATION = Service("liveCalibration", messages.LiveCalibration, 4, 4)
CAR_STATE = Service("carState", messages.CarState, 100, 5)
CONTROLS_STATE = Service("controlsState", messages.ControlsState, 100, 6)
MANAGER_STATE = Service("managerState", messages.ManagerState, 2, 7)

SERVICES: dict[str, Service[Any]] = {entry.name: entry for entry in list(globals().values()) if type(entry) is Service}


def find_service(name: str) -> Service[Any]:
    if name not in SERVICES:
        raise MessagingError(f"unknown service {name!r}; choose from {', '.join(SERVICES)}")
    return SERVICES[name]
