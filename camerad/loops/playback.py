"""Plays files in real time, as if they were cameras."""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from camerad.config import CameradConfig, Lens
from camerad.footage import Footage
from camerad.images import ImageFolder
from camerad.intrinsics import unknown_lens_advice
from camerad.loops import Heartbeat
from camerad.loops.output import Output, new_epoch
from camerad.video import VideoFile
from messaging import TICK_NS, Frame

OPEN_SECONDS = 10.0
MAX_LAG_NS = 500_000_000
MAX_GAP_TICKS = 30  # longer gaps in a file are not sat through
MAX_REST_NS = 25_000_000
THREAD_PIXEL_RATE = 50e6  # pixels a second that even a slow core decodes; spare threads would only hold memory


def run(config: CameradConfig, sources: Sequence[str], outputs: Sequence[Output], heartbeat: Heartbeat) -> None:
    heartbeat(OPEN_SECONDS)
    videos = [open_footage(*camera, config.fps) for camera in zip(sources, (config, config.wide), strict=False)]
    player = Player(outputs, heartbeat)
    warned = set()

    def report_warnings() -> None:
        for warning in (warning for video in videos for warning in video.warnings if warning not in warned):
            warned.add(warning)
            outputs[0].warn(warning, warning)

    report_warnings()
    for video, output in zip(videos, outputs, strict=True):
        if not video.intrinsics.known:
            output.warn("lens", f"{video.path}: {unknown_lens_advice(*video.size)}")
    while True:
        player.play(videos)
        report_warnings()
        if not config.loop:
            time.sleep(TICK_NS / 1e9)  # the last frame's time in the ring
            return


def open_footage(source: str, lens: Lens, fps: float | None) -> Footage:
    footage = (ImageFolder if Path(source).expanduser().is_dir() else VideoFile)(source, lens, fps=fps)
    footage.most_threads = 1 + math.ceil(math.prod(footage.size) * footage.rate / THREAD_PIXEL_RATE)
    return footage


class Player:
    def __init__(self, outputs: Sequence[Output], heartbeat: Heartbeat) -> None:
        self._outputs = outputs
        self._heartbeat = heartbeat
        self._due = 0
        self._frame_id = -1

    def play(self, videos: Sequence[Footage]) -> None:
        """Once through. Frames are decoded and stored ahead of time, so that at its tick only a message is sent."""
        last_tick, file_epoch, epoch = -1, None, 0
        began = time.monotonic_ns()
        for frames in _by_tick(videos):
            state = frames[0].state
            stored = [output.store(frame) for output, frame in zip(self._outputs, frames, strict=False)]
            now = time.monotonic_ns()
            self._due += min(state.tick - last_tick, MAX_GAP_TICKS) * TICK_NS
            self._frame_id += state.tick - last_tick
            if state.epoch != file_epoch or now - self._due > MAX_LAG_NS:
                epoch, self._due = new_epoch(), max(self._due, now)
            last_tick, file_epoch = state.tick, state.epoch
            self._sleep_until(self._due)
            for output, message in reversed(list(zip(self._outputs, stored, strict=False))):
                message.frameId, message.epoch, message.timestampEof = self._frame_id, epoch, self._due
                output.announce(message)
            # modeld is at work now: leave it the cores for as long as decoding the next frame allows.
            self._sleep_until(self._due + min(MAX_REST_NS, TICK_NS - 3 * (now - began)))
            began = time.monotonic_ns()

    def _sleep_until(self, moment: int) -> None:
        seconds = max(moment - time.monotonic_ns(), 0) / 1e9
        self._heartbeat(1.0 + seconds)
        time.sleep(seconds)


def _by_tick(videos: Sequence[Footage]) -> Iterator[list[Frame]]:
    """Each road frame, followed by the wide frame of its tick if there is one."""
    wide_frames = videos[1].frames() if len(videos) > 1 else iter(())
    wide = next(wide_frames, None)
    for road in videos[0].frames():
        while wide and wide.state.tick < road.state.tick:
            wide = next(wide_frames, None)
        yield [road, wide] if wide and wide.state.tick == road.state.tick else [road]
