"""What files and RTSP streams need from PyAV."""

from collections.abc import Iterator

import numpy as np

from camerad import pixels
from camerad.errors import CameraError
from camerad.pixels import Orientation
from messaging import Pixels

try:
    import av as av  # others import it from here, to share this message
    from av.container import InputContainer
    from av.video.reformatter import ColorRange, VideoReformatter
except ImportError as error:
    raise CameraError(f"video files and RTSP need PyAV (pip install av): {error}") from error

# By FFmpeg's AVColorSpace. Untagged video counts as BT.601, as comma's is.
LUMA_WEIGHTS = {1: pixels.BT709, 7: pixels.BT709, 9: pixels.BT2020, 10: pixels.BT2020}


def decode(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.VideoFrame, bool]]:
    """Each frame, and whether it is damaged. Damage spreads by prediction, so it lasts until the next key frame."""
    damaged = False
    for packet in _packets(container, stream):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            damaged = True
            continue
        for frame in frames:
            damaged = frame.is_corrupt or (damaged and not frame.key_frame)
            yield frame, damaged


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator["av.Packet[av.VideoStream] | None"]:
    try:
        yield from container.demux(stream)
    except (av.InvalidDataError, av.EOFError, IndexError):  # IndexError is PyAV meeting a stream that damage invented
        yield None  # flushes the frames that the decoder still holds


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """Read the display matrix, which unlike `frame.rotation` tells a mirror from a half turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


class Converter:
    """Turns decoded frames into pixels; the usual 8-bit 4:2:0 frame costs one copy."""

    def __init__(self, orientation: Orientation) -> None:
        self._orientation = orientation
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Pixels:
        if frame.format.is_rgb or frame.format.has_palette:
            image = self._reformatter.reformat(frame, format="bgr24").to_ndarray()
            return pixels.from_bgr(self._orientation.apply(np.asarray(image, np.uint8)))
        weights = LUMA_WEIGHTS.get(frame.colorspace, pixels.BT601)
        full_range = frame.color_range == ColorRange.JPEG
        if frame.format.name not in ("yuv420p", "yuvj420p"):
            frame = self._reformatter.reformat(frame, format="yuv420p", dst_color_range=ColorRange.MPEG)
            full_range = False
        planes = [
            np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))  # type: ignore[arg-type]
            for plane in frame.planes
        ]
        result = pixels.from_planes([self._orientation.apply(plane) for plane in planes])
        pixels.convert_colours(result, weights, full_range=full_range)
        return result
