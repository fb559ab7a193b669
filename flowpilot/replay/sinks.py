"""Where a replay's steps go: a log of messages, and a video with the overlay."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np

from flowpilot.outputs import open_output
from flowpilot.recording.log_writer import JsonLinesWriter, LogWriter, McapWriter
from flowpilot.replay.lockstep import Step
from messaging import TICK_NS

STANDARD_OUTPUT = Path("-")
LOG_SUFFIXES = (".jsonl", ".mcap")
OVERLAY_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
MIN_OVERLAY_WIDTH, MAX_OVERLAY_WIDTH = 480, 1928
LONGEST_SHOWN_GAP_NS = 20 * TICK_NS
# Encoding is most of an overlay's cost. These are x264's quickest settings, but for the two tools that pay best.
X264_OPTIONS = {"preset": "ultrafast", "crf": "23", "x264-params": "cabac=1:deblock=1:sliced-threads=0"}

Sink = Callable[[list[Step]], None]


@contextmanager
def log_sink(path: Path) -> Iterator[Sink]:
    with nullcontext(sys.stdout.buffer) if path == STANDARD_OUTPUT else open_output(path) as file:
        writer: LogWriter = McapWriter(file) if path.suffix.lower() == ".mcap" else JsonLinesWriter(file)

        def write(steps: list[Step]) -> None:
            for step in steps:
                for service, message in step.messages:
                    writer.write(service, message)

        yield write
        writer.finish()


@contextmanager
def overlay_sink(path: Path) -> Iterator[Sink]:
    import cv2

    from flowpilot.overlay import draw_overlay
    from flowpilot.recording.video_writer import VideoWriter

    with open_output(path) as file:
        video = VideoWriter(file, OVERLAY_CONTAINERS[path.suffix.lower()], **X264_OPTIONS)
        time, last_tick = 0, None

        def write(steps: list[Step]) -> None:
            nonlocal time, last_tick
            for step in steps:
                state = step.frame.state
                if last_tick is not None:
                    time += min(max(state.tick - last_tick, 1) * TICK_NS, LONGEST_SHOWN_GAP_NS)
                last_tick = state.tick
                width = min(max(state.width, MIN_OVERLAY_WIDTH), MAX_OVERLAY_WIDTH)
                picture = draw_overlay(step.frame, step.model, width)
                # Four times as quick as the encoder's own conversion.
                video.write(np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), np.uint8), time)

        try:
            yield write
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                video.finish()
            raise
        video.finish()
