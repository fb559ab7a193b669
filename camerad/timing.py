"""When a live picture was really taken, and how fast pictures come."""

import statistics
from collections import deque

from camerad.sources import Shot
from messaging import TICK_NS

OFFSET_WINDOW_NS = 10_000_000_000
RATE_INTERVALS = 20
MIN_RATE_INTERVALS = 3
STALL_NS = 30_000_000
CADENCE_PICTURES = 30
EARLIEST, LATEST = -0.4, 0.75  # periods from its place that jitter can put a picture; a lost one makes it 1


class RateMeter:
    def __init__(self) -> None:
        self._intervals: deque[int] = deque(maxlen=RATE_INTERVALS)
        self.period = TICK_NS
        self.rate = 0.0  # until measured

    def add(self, interval: int) -> None:
        self._intervals.append(interval)
        if len(self._intervals) >= MIN_RATE_INTERVALS:
            # Trimmed, so that one hiccup is not a slow camera; not the median, as some cameras alternate intervals.
            trim = 1 + len(self._intervals) // 12
            self.period = max(1, round(statistics.fmean(sorted(self._intervals)[trim:-trim])))
            self.rate = 1e9 / self.period


class ClockOffset:
    """Maps a source's clock to ours by the smallest offset seen lately, so that buffering shows as age."""

    def __init__(self) -> None:
        self._candidates: deque[tuple[int, int]] = deque()  # (arrival, offset), both rising
        self._last_source_time = 0

    def update(self, source_time: int, arrival: int) -> int | None:
        """What to add to the source's times; None while a backlog drains, since its age cannot be known yet."""
        offset = arrival - source_time
        interval, self._last_source_time = source_time - self._last_source_time, source_time
        while self._candidates and self._candidates[0][0] < arrival - OFFSET_WINDOW_NS:
            self._candidates.popleft()
        settled = bool(self._candidates) and offset > self._candidates[0][1] - interval // 2
        while self._candidates and self._candidates[-1][1] >= offset:
            self._candidates.pop()
        self._candidates.append((arrival, offset))
        return self._candidates[0][1] if settled else None


class BacklogFilter:
    """For sources without timestamps, where arrival has to stand for capture.

    That is untrue of the picture that ends a stall and of the burst behind it, which waited in a buffer.
    """

    def __init__(self, meter: RateMeter) -> None:
        self._meter = meter
        self._draining = True

    def is_fresh(self, interval: int) -> bool:
        """Judge a picture by the time since the one before, and keep bursts out of the rate."""
        period = self._meter.period if self._meter.rate else 0
        if self._draining and interval < (period or TICK_NS // 4) // 2:
            return False
        self._draining = not period or interval > period + STALL_NS
        self._meter.add(interval)
        return not self._draining


class Cadence:
    """Takes the delivery's jitter out of arrival times. Left in, 10 ms of it would put speeds out by a fifth.

    A recursive least-squares line through the arrivals, begun again wherever the camera breaks its step.
    """

    def __init__(self) -> None:
        self._count = self._time = self._period = 0

    def steady(self, arrival: int) -> int:
        error = arrival - self._time - self._period
        in_step = self._count < 2 or EARLIEST * self._period < error < LATEST * self._period
        count = self._count = min(self._count + 1, CADENCE_PICTURES) if in_step else 1
        self._time += self._period + error * (4 * count - 2) // (count * (count + 1))
        self._period += error * 6 // (count * (count + 1))
        return self._time


class Timeline:
    """Dates the shots of one connection to a source."""

    def __init__(self, transport_delay: int) -> None:
        self.meter = RateMeter()
        self._delay = transport_delay
        self._backlog = BacklogFilter(self.meter)
        self._cadence = Cadence()
        self._clock = ClockOffset()
        self.last_time: int | None = None
        self.source_time = 0  # of the last dated shot: what its spacing from others is measured by

    def date(self, shot: Shot, arrival: int) -> int | None:
        """When the shot was taken, in monotonic ns; None if there is no telling. Source times must rise."""
        time = arrival if shot.timestamp is None else shot.timestamp
        last_time, self.last_time = self.last_time, time
        if shot.timestamp is None:
            if last_time is None or not self._backlog.is_fresh(time - last_time):
                return None
            self.source_time = self._cadence.steady(arrival)
            return min(arrival, self.source_time) - self._delay
        self.source_time = time
        if last_time is not None:
            self.meter.add(time - last_time)
        offset = self._clock.update(time, arrival)
        if shot.same_clock:
            return time
        return None if offset is None else time + offset - self._delay
