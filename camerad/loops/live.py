"""Puts live cameras on the 20 Hz grid. The road camera sets the grid; the wide one is paired with it by time."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache

from camerad.camera import MIN_RATE, Camera, Capture
from camerad.config import CameradConfig, Lens
from camerad.errors import CameraError
from camerad.grid import TickGrid
from camerad.intrinsics import intrinsics_for
from camerad.loops import Heartbeat
from camerad.loops.output import Output, new_epoch
from camerad.sources import Request, without_password
from messaging import TICK_NS, CameraState, Frame

POLL_SECONDS = 0.25
PAIR_SLACK_NS = 4_000_000
MAX_PAIR_WAIT_NS = 35_000_000  # from the road picture's capture; any longer and the prediction is late anyway

cached_intrinsics = lru_cache(maxsize=4)(intrinsics_for)


class Feed:
    """One camera on its way to its service."""

    def __init__(self, camera: Camera, lens: Lens, output: Output) -> None:
        self.camera = camera
        self.output = output
        self._lens = lens
        self._last_seen = 0  # when its latest picture was taken

    def frame(self, capture: Capture) -> Frame | None:
        pixels = capture.pixels()
        if pixels is None:
            self.camera.faults += 1
            return None
        width, height = pixels.shape[1], pixels.shape[0] * 2 // 3
        rate = self.camera.meter.rate
        reason = ""
        if self.camera.too_slow:
            reason = f"camera too slow: {rate:.0f} fps"
            advice = f"at least {MIN_RATE:.0f} are needed: try a smaller size, or more light"
            self.output.warn("slow", f"camera {self.camera.name} is too slow at {rate:.1f} fps; {advice}")
        state = CameraState(
            valid=not reason,
            invalidReason=reason,
            timestampSource=capture.source_time,
            timestampEof=capture.time,
            width=width,
            height=height,
            intrinsics=cached_intrinsics(self._lens, width, height),
            sourceRate=rate,
            faults=self.camera.faults,
        )
        return Frame(state, pixels)

    def take_nearest(self, moment: int) -> Capture | None:
        """The picture taken nearest to that moment. Only a camera that keeps pace may hold the road frame up."""
        reach = min(self.camera.meter.period, TICK_NS) // 2 + PAIR_SLACK_NS
        while capture := self.camera.take(self._patience(moment)):
            self._last_seen = capture.time
            if capture.time > moment + reach:
                self.camera.put_back(capture)
                return None
            if capture.time >= moment - reach:
                return capture
        return None

    def _patience(self, moment: int) -> float:
        keeps_pace = moment - self._last_seen < 2 * TICK_NS and not self.camera.too_slow
        return (moment + MAX_PAIR_WAIT_NS - time.monotonic_ns()) / 1e9 if keeps_pace else 0.0


def run(config: CameradConfig, sources: Sequence[str], outputs: Sequence[Output], heartbeat: Heartbeat) -> None:
    lenses = [config, config.wide][: len(sources)]
    for source, lens, prefix in zip(sources, lenses, ("--", "--wide-"), strict=False):
        if not lens.given:
            raise CameraError(
                f"camera {without_password(source)} needs its field of view: give {prefix}fov DEGREES (horizontal, "
                f"from its data sheet), {prefix}focal PIXELS or a preset, or measure it with `flowpilot lens`"
            )
    with ExitStack() as stack, suppress(EOFError):
        feeds = []
        for source, lens, output in zip(sources, lenses, outputs, strict=True):
            camera = Camera(Request(source, lens.dimensions, config.fps), config.transport_delay)
            feeds.append(Feed(stack.enter_context(camera), lens, output))
        _follow(feeds, heartbeat)


def _follow(feeds: Sequence[Feed], heartbeat: Heartbeat) -> None:
    road, *wide = feeds
    grid, grid_run, last_tick = TickGrid(0, follow=True), None, -1
    frame_id, epoch = -1, 0
    signatures: dict[Feed, tuple[int, ...]] = {}
    while True:
        heartbeat(1.0)
        for feed in feeds:
            feed.output.explain_silence(feed.camera.name, feed.camera.problem, feed.camera.faults)
        capture = road.camera.take(POLL_SECONDS)
        if capture is None or not road.camera.meter.rate:  # it may yet prove too slow
            continue
        if capture.run != grid_run:
            grid, grid_run, last_tick = TickGrid(capture.source_time, follow=True), capture.run, -1
        tick = grid.claim_one(capture.source_time, road.camera.meter.period)
        if tick is None or (road_frame := road.frame(capture)) is None:
            continue

        taken = [(road, capture, road_frame)]
        for feed in wide:
            if (partner := feed.take_nearest(capture.time)) and (frame := feed.frame(partner)):
                taken.insert(0, (feed, partner, frame))
        for feed, capture, frame in taken:
            signature = (capture.run, *frame.pixels.shape)
            if signatures.get(feed) != signature:
                signatures[feed], epoch = signature, new_epoch()
        frame_id, last_tick = frame_id + tick - last_tick, tick
        for feed, _, frame in taken:
            frame.state.frameId, frame.state.epoch, frame.state.tick = frame_id, epoch, tick
            feed.output.send(frame)
