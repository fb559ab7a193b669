"""A video file as 20 Hz frames, with no sockets and no clock."""

import itertools
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import cast

from camerad.config import MAX_SIDE, MIN_SIDE, Lens
from camerad.decoding import ANY_TAGS, Converter, av, decode, orientation_of
from camerad.errors import CameraError
from camerad.grid import REACH_NS, TickGrid
from camerad.intrinsics import intrinsics_for
from messaging import FRAME_RATE, TICK_NS, CameraState, Frame, Intrinsics, Pixels

SECOND = 1_000_000_000
DAMAGED = "damaged picture"
NO_TIMESTAMPS = 0x80  # FFmpeg's AVFMT_NOTIMESTAMPS
MAX_GAP_NS = 12 * 3600 * SECOND  # MPEG's clock wraps, so a jump back can look like one of a day ahead
SEEK_MARGINS = (0.2, 3.0, 30.0)  # s; some containers land after the key frame that was asked for
# With pictures this small and cores this few, handing frames between threads costs more than it saves.
ONE_THREAD_PIXELS, ONE_THREAD_CORES = 640 * 480, 4
MISSING_END_SECONDS = 0.5
TRANSPORT_PACKET_BYTES = (188, 192)


@dataclass(frozen=True, slots=True)
class Picture:
    """One decoded picture. Its pixels are converted only if asked for."""

    time: int  # ns from the first picture, always rising
    timestamp: int  # ns as the container has it
    epoch: int  # rises where the container's time jumps back or the size changes
    size: tuple[int, int]  # upright, before rounding down to even
    damaged: bool
    pixels: Callable[[], Pixels]


class VideoFile:
    """Raises CameraError unless the file holds at least one picture. Later trouble is listed in `warnings`."""

    def __init__(self, path: Path | str, lens: Lens | None = None, *, fps: float | None = None, wide: bool = False):
        self.path = Path(path).expanduser()
        self.warnings: list[str] = []
        self._lens = lens or Lens()
        self._wide = wide or self.path.name.endswith("ecamera.hevc")
        with self._open() as container:
            stream = self._video_stream(container)
            first, _ = next(decode(container, stream), (None, False))
            if first is None:
                raise CameraError(f"{self.path} holds no picture that can be decoded")
            if not MIN_SIDE <= min(first.width, first.height) <= max(first.width, first.height) <= MAX_SIDE:
                raise CameraError(
                    f"{self.path} is {first.width}x{first.height}; sides go from {MIN_SIDE} to {MAX_SIDE}"
                )
            is_raw = bool(container.format.flags & NO_TIMESTAMPS)
            own_rate = float((stream.codec_context.framerate if is_raw else stream.guessed_rate) or FRAME_RATE)
            self.rate = fps or own_rate
            self._counted = is_raw or fps is not None  # time is the picture's number over the rate
            self._in_decoding_order = container.format.name == "avi"  # AVI stores no presentation times
            self._is_transport_stream = container.format.name == "mpegts"
            self._time_base = stream.time_base or Fraction(1, SECOND)
            self._first_timestamp = self._timestamp(first) or 0
            self._orientation = orientation_of(first)
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1) ** (-1 if self._orientation.transpose else 1)
            seconds = None if is_raw else _declared_duration(container, stream)
            self.duration = seconds and seconds * own_rate / self.rate  # s; None where the file does not say
        self.size = self._upright_size(first)
        self.intrinsics = self._intrinsics(self.size)
        if self.rate < SECOND / (2 * REACH_NS):
            self._warn(f"has only {self.rate:.3g} frames a second, too few for the model's {FRAME_RATE}")

    def frames(self, start: float = 0.0, duration: float | None = None) -> Iterator[Frame]:
        """Each tick's nearest picture, from `start` seconds on. `frameId` is the tick, so a gap in time skips ids."""
        first_tick = math.ceil(round(start * FRAME_RATE, 6))
        end_tick = math.inf if duration is None else round((start + duration) * FRAME_RATE, 6)
        grid = TickGrid(0, follow=0 < abs(self.rate - FRAME_RATE) < 0.5)
        size, intrinsics = self.size, self.intrinsics
        for picture, following in itertools.pairwise(itertools.chain(self.pictures(start), [None])):
            assert picture is not None
            if picture.size != size:
                size, intrinsics = picture.size, self._intrinsics(picture.size)
            next_time = following.time if following else picture.time + min(TICK_NS, round(SECOND / self.rate))
            for tick in grid.claim(picture.time, next_time):
                if tick >= end_tick:
                    return
                if tick >= first_tick:
                    yield self._frame(picture, tick, intrinsics)

    def pictures(self, start: float = 0.0) -> Iterator[Picture]:
        """Every picture at the file's own rate, beginning at or somewhat before `start` seconds."""
        convert = Converter(self._orientation)
        period = round(SECOND / self.rate)
        origin, epoch = self._first_timestamp, 0
        last: Picture | None = None
        for index, (frame, damaged) in enumerate(self._decode_from(start)):
            timestamp = origin + round(index * SECOND / self.rate) if self._counted else self._timestamp(frame)
            size = self._upright_size(frame)
            if timestamp is None:
                timestamp = last.timestamp + period if last else origin
            if last is not None:
                if last.timestamp - 4 * period < timestamp <= last.timestamp:
                    continue  # repeated or out of order
                is_seam = not 0 < timestamp - last.timestamp < MAX_GAP_NS  # recordings joined end to end
                if is_seam:
                    origin = timestamp - last.time - TICK_NS
                epoch += is_seam or size != last.size
                if last.damaged and not damaged:
                    self._warn("is damaged in places; frames there are marked invalid")
            last = Picture(timestamp - origin, timestamp, epoch, size, damaged, partial(convert, frame))
            yield last
        if last is not None and self._ends_early(last):
            self._warn(f"is cut short or damaged at its end, {(last.time + period) / SECOND:.1f} s in")

    def _frame(self, picture: Picture, tick: int, intrinsics: Intrinsics) -> Frame:
        pixels = picture.pixels()
        state = CameraState(
            valid=not picture.damaged,
            invalidReason=DAMAGED if picture.damaged else "",
            frameId=tick,
            epoch=picture.epoch,
            tick=tick,
            timestampSource=picture.time,
            timestampEof=picture.time,
            width=pixels.shape[1],
            height=pixels.shape[0] * 2 // 3,
            intrinsics=intrinsics,
            sourceRate=self.rate,
        )
        return Frame(state, pixels)

    def _decode_from(self, start: float) -> Iterator[tuple[av.VideoFrame, bool]]:
        if self.duration and start > self.duration + MISSING_END_SECONDS and not self._is_transport_stream:
            return
        wanted = self._first_timestamp + start * SECOND
        margins = [] if self._counted else [margin for margin in SEEK_MARGINS if margin < start]
        for margin in [*margins, None]:
            with self._open() as container:
                stream = self._video_stream(container)
                stream.codec_context.thread_type = "AUTO"
                alone = math.prod(self.size) <= ONE_THREAD_PIXELS and (os.cpu_count() or 1) <= ONE_THREAD_CORES
                stream.codec_context.thread_count = 1 if alone else 0
                try:
                    if margin is not None:
                        container.seek(int((wanted / SECOND - margin) / self._time_base), stream=stream)
                except (av.FFmpegError, OverflowError):
                    continue
                decoded = decode(container, stream)
                try:
                    head = list(itertools.islice(decoded, 1))
                    if margin is None or (head and (self._timestamp(head[0][0]) or 0) <= wanted - TICK_NS):
                        yield from itertools.chain(head, decoded)
                        return
                except av.FFmpegError as error:
                    self._warn(f"cannot be read to its end: {error.strerror}")
                    return

    def _open(self) -> av.container.InputContainer:
        if not self.path.is_file():
            raise CameraError(f"{self.path} is not a file" if self.path.exists() else f"{self.path}: no such file")
        if self.path.stat().st_size == 0:
            raise CameraError(f"{self.path} is empty")

        def open_with(options: dict[str, str]) -> av.container.InputContainer:
            # An absolute path is never taken for a protocol.
            opened = av.open(str(self.path.absolute()), container_options=options, **ANY_TAGS)
            return cast(av.container.InputContainer, opened)

        try:
            container = open_with({})
            if container.format.flags & NO_TIMESTAMPS:  # a raw stream that states no rate would be given 25
                container.close()
                container = open_with({"framerate": str(FRAME_RATE)})
            return container
        except av.FFmpegError as error:
            with self.path.open("rb") as file:
                if file.read(8).endswith(b"ftyp"):
                    raise CameraError(f"{self.path} has no index: it was cut short before it was finished") from error
            raise CameraError(f"{self.path} is not a video") from error

    def _video_stream(self, container: av.container.InputContainer) -> av.VideoStream:
        # FFmpeg would gladly play a text file, a photo or an album's cover.
        if container.format.name in ("tty", "image2") or container.format.name.endswith("_pipe"):
            raise CameraError(f"{self.path} is not a video")
        for stream in container.streams.video:
            if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic:
                return stream
        raise CameraError(f"{self.path} has no video track")

    def _timestamp(self, frame: av.VideoFrame) -> int | None:
        units = frame.dts if self._in_decoding_order else frame.pts
        return None if units is None else units * SECOND * self._time_base.numerator // self._time_base.denominator

    def _upright_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        return (frame.height, frame.width) if self._orientation.transpose else (frame.width, frame.height)

    def _intrinsics(self, size: tuple[int, int]) -> Intrinsics:
        return intrinsics_for(self._lens, *size, wide=self._wide, pixel_aspect=self._pixel_aspect)

    def _ends_early(self, last: Picture) -> bool:
        if self._is_transport_stream:  # its duration is measured from what is there
            return last.damaged or all(self.path.stat().st_size % size for size in TRANSPORT_PACKET_BYTES)
        missing = (self.duration or 0) - last.time / SECOND - 1 / self.rate
        return last.damaged or (missing > MISSING_END_SECONDS and not self._counted)

    def _warn(self, problem: str) -> None:
        if (warning := f"{self.path} {problem}") not in self.warnings:
            self.warnings.append(warning)


def _declared_duration(container: av.container.InputContainer, stream: av.VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # Matroska states where the picture ends in a tag; the container's figure includes a longer sound track.
    try:
        hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        return container.duration / av.time_base if container.duration else None
    return hours * 3600 + minutes * 60 + seconds - float((stream.start_time or 0) * (stream.time_base or 0))
