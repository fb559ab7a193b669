"""Typed messages, the service table, publish and subscribe, and the frame ring."""

from importlib import import_module
from typing import TYPE_CHECKING

from messaging.codec import as_map
from messaging.errors import MessagingError
from messaging.messages import (
    XYZT,
    Action,
    CameraOdometry,
    CameraState,
    CarState,
    ControlsState,
    CustomMessage,
    DisengagePredictions,
    Intrinsics,
    Lead,
    LeadPoint,
    LiveCalibration,
    ManagerState,
    Message,
    Meta,
    ModelV2,
    Pose,
    ProcessState,
    Topic,
)
from messaging.publisher import Publisher
from messaging.remote import Remote, ServeConfig
from messaging.runtime import is_published, new_run, remove_stale_files, run_file, runtime_dir
from messaging.services import (
    CAMERA_ODOMETRY,
    CAR_STATE,
    CONTROLS_STATE,
    FRAME_RATE,
    LIVE_CALIBRATION,
    MANAGER_STATE,
    MODEL_V2,
    ROAD_CAMERA_STATE,
    SERVICES,
    TICK_NS,
    WIDE_ROAD_CAMERA_STATE,
    Service,
    custom_services,
    find_service,
)
from messaging.stream import Stream, sent_ns
from messaging.subscriber import Subscriber

if TYPE_CHECKING:
    from messaging.frame import Frame, Pixels, split_planes
    from messaging.frame_transport import FramePublisher, FrameReader, FrameSubscriber
else:

    def __getattr__(name: str) -> object:
        """Frames need numpy, which would add half to the memory of a process that has no use for them."""
        if name not in __all__:
            raise AttributeError(f"module 'messaging' has no attribute {name!r}")
        is_transport = name in ("FramePublisher", "FrameReader", "FrameSubscriber")
        return getattr(import_module("messaging.frame_transport" if is_transport else "messaging.frame"), name)


__all__ = [
    "CAMERA_ODOMETRY",
    "CAR_STATE",
    "CONTROLS_STATE",
    "FRAME_RATE",
    "LIVE_CALIBRATION",
    "MANAGER_STATE",
    "MODEL_V2",
    "ROAD_CAMERA_STATE",
    "SERVICES",
    "TICK_NS",
    "WIDE_ROAD_CAMERA_STATE",
    "XYZT",
    "Action",
    "CameraOdometry",
    "CameraState",
    "CarState",
    "ControlsState",
    "CustomMessage",
    "DisengagePredictions",
    "Frame",
    "FramePublisher",
    "FrameReader",
    "FrameSubscriber",
    "Intrinsics",
    "Lead",
    "LeadPoint",
    "LiveCalibration",
    "ManagerState",
    "Message",
    "MessagingError",
    "Meta",
    "ModelV2",
    "Pixels",
    "Pose",
    "ProcessState",
    "Publisher",
    "Remote",
    "ServeConfig",
    "Service",
    "Stream",
    "Subscriber",
    "Topic",
    "as_map",
    "custom_services",
    "find_service",
    "is_published",
    "new_run",
    "remove_stale_files",
    "run_file",
    "runtime_dir",
    "sent_ns",
    "split_planes",
]
