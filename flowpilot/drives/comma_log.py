"""Reading what replay needs from one of comma's rlog or qlog files."""

import bz2
import functools
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowpilot.errors import FlowpilotError
from flowpilot.warn import warn_once
from messaging import TICK_NS, CarState, LiveCalibration

# The tags of openpilot's Event union.
INIT_DATA, ROAD_CAMERA_STATE, LIVE_CALIBRATION, CAR_STATE = 0, 1, 18, 21
ROAD_INDEX, WIDE_INDEX, SMALL_INDEX = 14, 75, 88

CAR_FIELDS = (
    *("vEgo", "aEgo", "steeringAngleDeg", "steeringTorque", "steeringPressed", "gasPressed", "brakePressed"),
    *("leftBlinker", "rightBlinker", "leftBlindspot", "rightBlindspot"),
)
STATUSES: dict[int, Any] = {1: "calibrated", 2: "invalid", 3: "recalibrating"}


@dataclass(frozen=True)
class Stamp:
    """A frame's id, and its capture time in ns."""

    frame_id: int
    time: int

    def after(self, frames: int) -> "Stamp":
        return Stamp(max(self.frame_id + frames, 0), self.time + frames * TICK_NS)


@dataclass
class CommaLog:
    device_type: int = 0
    sensor: int = 0
    # Per index service: the stamp of each position in that video.
    indexes: dict[int, dict[int, Stamp]] = field(
        default_factory=lambda: {ROAD_INDEX: {}, WIDE_INDEX: {}, SMALL_INDEX: {}}
    )
    stamps: list[Stamp] = field(default_factory=list)  # of every road frame that the log mentions, in order
    cars: list[CarState] = field(default_factory=list)
    calibrations: list[LiveCalibration] = field(default_factory=list)


def read_comma_log(path: Path) -> CommaLog:
    """Everything up to where the log is cut or damaged."""
    event_type = schema().Event
    result = CommaLog()
    data, whole = _decompress(path)
    try:
        for event in event_type.read_multiple_bytes(data):
            _take(result, event)
    except _capnp().KjException:
        whole = False
    stamps = [*result.stamps, *result.indexes[SMALL_INDEX].values(), *result.indexes[ROAD_INDEX].values()]
    result.stamps = sorted({stamp.frame_id: stamp for stamp in stamps}.values(), key=lambda stamp: stamp.time)
    if not whole:
        warn_once(f"{path} is cut short; frames after the cut get no logged speed")
    return result


@functools.cache
def schema() -> Any:
    return _capnp().load(str(Path(__file__).with_name("comma.capnp")))


def _capnp() -> Any:
    try:
        import capnp  # type: ignore[import-untyped]
    except ImportError:
        raise FlowpilotError("reading comma's logs needs pycapnp: pip install pycapnp") from None
    return capnp


def _decompress(path: Path) -> tuple[bytes, bool]:
    """As much as can be recovered, and whether that is all. Downloads often lose their suffix, so magic decides."""
    import zstandard

    data = path.read_bytes()
    decompressor: bz2.BZ2Decompressor | zstandard.ZstdDecompressionObj
    if data.startswith(b"BZh"):
        decompressor = bz2.BZ2Decompressor()
    elif data.startswith(zstandard.FRAME_HEADER):
        decompressor = zstandard.ZstdDecompressor().decompressobj()
    else:
        return data, bool(data)
    with suppress(OSError, zstandard.ZstdError):
        return decompressor.decompress(data), decompressor.eof
    return b"", False


def _take(result: CommaLog, event: Any) -> None:
    tag = event.tag
    if tag == CAR_STATE:
        car = event.body.as_struct(schema().CarState)
        result.cars.append(CarState(event.logMonoTime, event.valid, **{key: getattr(car, key) for key in CAR_FIELDS}))
    elif tag in result.indexes:
        index = event.body.as_struct(schema().EncodeIndex)
        if index.timestampEof:  # the oldest logs leave it out
            result.indexes[tag][index.segmentId] = Stamp(index.frameId, index.timestampEof)
    elif tag == ROAD_CAMERA_STATE:
        frame = event.body.as_struct(schema().FrameData)
        result.sensor = frame.sensor
        result.stamps.append(Stamp(frame.frameId, frame.timestampEof))
    elif tag == LIVE_CALIBRATION:
        calibration = event.body.as_struct(schema().LiveCalibration)
        result.calibrations.append(
            LiveCalibration(
                logMonoTime=event.logMonoTime,
                valid=event.valid,
                calStatus=STATUSES.get(calibration.calStatus or calibration.oldStatus, "uncalibrated"),
                calPerc=calibration.calPerc,
                validBlocks=calibration.validBlocks,
                rpyCalib=list(calibration.rpyCalib),
            )
        )
    elif tag == INIT_DATA:
        result.device_type = event.body.as_struct(schema().InitData).deviceType
