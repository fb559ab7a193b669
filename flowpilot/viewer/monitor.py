"""The pipeline's newest picture and figures, gathered only while somebody asks for them."""

import threading
import time
from collections import deque
from typing import Literal, TypeVar

import cv2
import msgspec

from flowpilot.frames import copy_frame
from flowpilot.overlay import draw_overlay, likely_leads
from messaging import (
    CAR_STATE,
    CONTROLS_STATE,
    FRAME_RATE,
    LIVE_CALIBRATION,
    MODEL_V2,
    ROAD_CAMERA_STATE,
    CameraState,
    Frame,
    FrameReader,
    Message,
    ModelV2,
    Stream,
    Subscriber,
)

M = TypeVar("M", bound=Message)

STALE_SECONDS = 0.25
WAIT_SECONDS = 0.1
PLOT_SECONDS = 10
JPEG_QUALITY = 82


class Snapshot(msgspec.Struct, rename="camel"):
    """What the page shows. A figure is None unless it is fresh."""

    sequence: int
    condition: Literal["live", "invalid", "stale"]
    reason: str
    latencies: list[tuple[float, float]]  # (age in s, latency in ms)
    picture: bytes | None = None  # JPEG; None if the page has the newest one
    frame_id: int | None = None
    speed: float | None = None
    speed_source: str = ""
    lead_distance: float | None = None
    calibration_status: str | None = None
    calibration_percent: int = 0
    rpy: list[float] = []
    alerts: list[str] = []
    danger: bool = False
    engageable: bool = False
    model: str = ""
    backend: str = ""
    rate: float | None = None


class Monitor:
    def __init__(self) -> None:
        cv2.setNumThreads(1)
        self._lock = threading.Lock()
        self._inputs = Subscriber(
            ROAD_CAMERA_STATE, MODEL_V2, CONTROLS_STATE, LIVE_CALIBRATION, CAR_STATE, conflate=False
        )
        self._reader = FrameReader()
        self._states: deque[CameraState] = deque(maxlen=FRAME_RATE)
        self._latencies: deque[tuple[float, float]] = deque(maxlen=PLOT_SECONDS * FRAME_RATE)
        self._shown: tuple[Frame, ModelV2 | None] | None = None
        self._sequence = 0

    def snapshot(self, after: int, width: int) -> Snapshot:
        """Wait a moment for a picture newer than number `after`, and describe the pipeline either way."""
        deadline = time.monotonic() + WAIT_SECONDS
        with self._lock:
            self._update(0)
            while self._sequence == after and (left := deadline - time.monotonic()) > 0:
                self._update(left)
            snapshot, shown = self._describe(), self._shown
        if shown and snapshot.sequence != after:
            _, jpeg = cv2.imencode(".jpg", draw_overlay(*shown, width), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            snapshot.picture, snapshot.frame_id = jpeg.tobytes(), shown[0].state.frameId
        return snapshot

    def close(self) -> None:
        self._inputs.close()

    def _update(self, timeout: float) -> None:
        for service, message in self._inputs.poll(timeout):
            if service is ROAD_CAMERA_STATE:
                self._states.append(message)
            elif service is MODEL_V2:
                self._latencies.append((message.logMonoTime / 1e9, message.latency))
        model = _fresh(self._inputs[MODEL_V2])
        pacemaker = self._inputs[MODEL_V2] if model else self._inputs[ROAD_CAMERA_STATE]
        if not (self._states and pacemaker.updated):
            return
        # A prediction goes on its own picture. Without one of the two, the newest picture is shown bare.
        own = next((state for state in self._states if model and state.timestampEof == model.timestampEof), None)
        if not (own and self._show(own, model)):
            self._show(self._states[-1], None)

    def _show(self, state: CameraState, model: ModelV2 | None) -> bool:
        copy = copy_frame(self._reader, state)
        if copy:
            self._shown = copy, model
            self._sequence += 1
        return copy is not None

    def _describe(self) -> Snapshot:
        now = time.monotonic()
        latencies = [(round(now - sent, 3), round(latency * 1000, 2)) for sent, latency in self._latencies]
        snapshot = Snapshot(self._sequence, "stale", self._why_stale(), latencies)
        if (model := _fresh(self._inputs[MODEL_V2])) is not None:
            snapshot.condition, snapshot.reason = "live" if model.valid else "invalid", model.invalidReason
            snapshot.model, snapshot.backend = model.model, model.backend
            snapshot.rate = self._inputs[MODEL_V2].rate
            snapshot.speed, snapshot.speed_source = next(iter(model.velocity.x), None), "camera"
            snapshot.lead_distance = min((distance for distance, _ in likely_leads(model)), default=None)
        if (car := _fresh(self._inputs[CAR_STATE])) is not None and car.valid:
            snapshot.speed, snapshot.speed_source = car.vEgo, "car"
        if (controls := _fresh(self._inputs[CONTROLS_STATE])) is not None:
            snapshot.alerts, snapshot.engageable = controls.alerts, controls.engageable
            snapshot.danger = (
                controls.forwardCollisionWarning or controls.leftLaneDeparture or controls.rightLaneDeparture
            )
        if self._inputs[LIVE_CALIBRATION].alive and (calibration := self._inputs[LIVE_CALIBRATION].message):
            snapshot.calibration_status, snapshot.calibration_percent = calibration.calStatus, calibration.calPerc
            snapshot.rpy = calibration.rpyCalib
        return snapshot

    def _why_stale(self) -> str:
        camera = self._inputs[ROAD_CAMERA_STATE]
        if camera.message and camera.message.invalidReason and camera.age < 1:
            return f"Camera: {camera.message.invalidReason}"
        return "No predictions from modeld" if camera.age < WAIT_SECONDS else "No frames from camerad"


def _fresh(stream: Stream[M]) -> M | None:
    return stream.message if stream.age < STALE_SECONDS else None
