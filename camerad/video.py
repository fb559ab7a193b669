"""A video file as footage."""

import itertools
import math
import os
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import SupportsFloat

from camerad import reasons
from camerad.config import MAX_RATE, MIN_RATE, PRESETS, Lens
from camerad.container import choose_track, declared_duration, is_raw, measured_rate, open_video, stated_rate
from camerad.decoding import Converter, av, decode, orientation_of, upright_size
from camerad.errors import CameraError
from camerad.footage import SECOND, Footage, Picture
from camerad.intrinsics import QCAMERA_SIZE, StreamLens, comma_camera
from messaging import FRAME_RATE, TICK_NS

FFMPEG_DEFAULT_RATE = 25  # what it stamps on a raw stream that it remuxes
MAX_GAP_NS = 12 * 3600 * SECOND  # MPEG's clock wraps, so a jump back can look like one of a day ahead
SEEK_MARGINS = (0.2, 3.0, 30.0)  # s; some containers land after the key frame that was asked for
# With pictures this small and cores this few, handing frames between threads costs more than it saves.
ONE_THREAD_PIXELS, ONE_THREAD_CORES = 640 * 480, 4
MISSING_END_SECONDS = 0.5
TRANSPORT_PACKET_BYTES = (188, 192)


class VideoFile(Footage):
    def __init__(self, path: Path | str, lens: Lens | None = None, *, fps: float | None = None) -> None:
        super().__init__(path)
        lens = lens or Lens()
        with open_video(self.path) as container:
            self.track, notice = choose_track(self.path, container, lens.track)
            if notice:
                self._warn(notice)
            stream = container.streams.video[self.track]
            first, _ = next(decode(container, stream), (None, False))
            if first is None:
                raise CameraError(f"{self.path} holds no picture that can be decoded")
            raw, own_rate = is_raw(container), stated_rate(container, stream)
            self.from_sensor = stream.codec_context.name == "mjpeg"
            self._in_decoding_order = container.format.name == "avi"  # AVI stores no presentation times
            self._is_transport_stream = container.format.name == "mpegts"
            self._time_base = stream.time_base or Fraction(1, SECOND)
            self._orientation = orientation_of(first).turned(lens.rotation)
            self._pixel_aspect = self._upright_aspect(stream.sample_aspect_ratio)
            seconds = None if raw else declared_duration(container, stream)
        self._first_timestamp = self._timestamp(first) or 0
        self.size = upright_size(first, self._orientation)

        if not raw and not MIN_RATE <= (own_rate or 0) <= MAX_RATE:
            own_rate = measured_rate(self.path, self.track) or FRAME_RATE
        self.rate = fps or own_rate or FRAME_RATE
        self.states_rate = own_rate is not None
        self._counted = raw or fps is not None  # time is the picture's number over the rate
        self.rate_fault = "" if fps else self._doubt_rate(own_rate, lens)
        self.duration = seconds * own_rate / self.rate if seconds and own_rate and own_rate <= MAX_RATE else None
        self._check_size_and_rate()
        self._lens = StreamLens(lens, self.path.name)
        self.intrinsics = self._lens.intrinsics(*self.size, self._pixel_aspect)

    def pictures(self, start: float = 0.0) -> Iterator[Picture]:
        convert = Converter(self._orientation)
        period = round(SECOND / self.rate)
        origin, epoch = self._first_timestamp, 0
        last: Picture | None = None
        for index, (frame, damaged, stream) in enumerate(self._decode_from(start)):
            timestamp = origin + round(index * SECOND / self.rate) if self._counted else self._timestamp(frame)
            size = upright_size(frame, self._orientation)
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
            intrinsics = self.intrinsics
            if size != self.size:  # the container's pixel aspect speaks only of the first picture
                aspect = self._upright_aspect(stream.codec_context.sample_aspect_ratio)
                if not (intrinsics := self._lens.intrinsics(*size, aspect)).known and self.intrinsics.known:
                    self._warn(f"changes shape to {size[0]}x{size[1]}; the lens is unknown there")
            pixels = partial(convert, frame)
            last = Picture(timestamp - origin, timestamp, epoch, size, damaged, pixels, intrinsics, self.rate_fault)
            yield last
        if last is not None and self._ends_early(last):
            self._warn(f"is cut short or damaged at its end, {(last.time + period) / SECOND:.1f} s in")

    def _doubt_rate(self, stated: float | None, lens: Lens) -> str:
        """Why the rate cannot be trusted. comma's raw videos state none, and are all filmed at 20 fps."""
        if stated is not None and not MIN_RATE <= stated <= MAX_RATE:
            raise CameraError(f"{self.path} states an implausible {stated:.7g} fps: give the camera's rate with --fps")
        has_comma_size = any(self.size == (preset.width, preset.height) for preset in PRESETS.values())
        camera = comma_camera(self.path.name)
        has_comma_name = has_comma_size if camera == "video" else bool(camera)
        if stated is None:
            return "" if has_comma_name or lens.preset else reasons.NO_RATE
        # qcamera.ts has true timestamps, so what was made from it has them too.
        if self.size == QCAMERA_SIZE or camera == "qcamera" or abs(stated - FRAME_RATE) < 0.5:
            return ""
        was_restamped = has_comma_name or (stated == FFMPEG_DEFAULT_RATE and (has_comma_size or lens.preset))
        return reasons.NOT_COMMA_RATE if was_restamped else ""

    def _thread_count(self) -> int:
        """0 leaves it to FFmpeg, which takes one for each core."""
        cores = os.cpu_count() or 1
        if math.prod(self.size) <= ONE_THREAD_PIXELS and cores <= ONE_THREAD_CORES:
            return 1
        return min(self.most_threads, cores + 1) if self.most_threads else 0

    def _decode_from(self, start: float) -> Iterator[tuple[av.VideoFrame, bool, av.VideoStream]]:
        if self.duration and start > self.duration + MISSING_END_SECONDS and not self._is_transport_stream:
            return
        wanted = self._first_timestamp + start * SECOND
        margins = [] if self._counted else [margin for margin in SEEK_MARGINS if margin < start]
        for margin in [*margins, None]:
            with open_video(self.path) as container:
                stream = container.streams.video[self.track]
                stream.codec_context.thread_type = "AUTO"
                stream.codec_context.thread_count = self._thread_count()
                try:
                    if margin is not None:
                        container.seek(int((wanted / SECOND - margin) / self._time_base), stream=stream)
                except (av.FFmpegError, OverflowError):
                    continue
                decoded = decode(container, stream)
                try:
                    head = list(itertools.islice(decoded, 1))
                    if margin is None or (head and (self._timestamp(head[0][0]) or 0) <= wanted - TICK_NS):
                        yield from ((frame, damaged, stream) for frame, damaged in itertools.chain(head, decoded))
                        return
                except av.FFmpegError as error:
                    self._warn(f"cannot be read to its end: {error.strerror}")
                    return

    def _timestamp(self, frame: av.VideoFrame) -> int | None:
        units = frame.dts if self._in_decoding_order else frame.pts
        return None if units is None else units * SECOND * self._time_base.numerator // self._time_base.denominator

    def _upright_aspect(self, stored: SupportsFloat | None) -> float:
        return float(stored or 1) ** (-1 if self._orientation.transpose else 1)

    def _ends_early(self, last: Picture) -> bool:
        if self._is_transport_stream:  # its duration is measured from what is there
            return last.damaged or all(self.path.stat().st_size % size for size in TRANSPORT_PACKET_BYTES)
        missing = (self.duration or 0) - last.time / SECOND - 1 / self.rate
        return last.damaged or (missing > MISSING_END_SECONDS and not self._counted)
