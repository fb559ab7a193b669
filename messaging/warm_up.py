"""Waking just before a message is due, so that it finds the processor's caches warm.

After 50 ms asleep, receiving and decoding take several times as long as they do back to back.
"""

import math
import os
import time
from collections.abc import Callable
from typing import Any

from messaging.link import Link
from messaging.stream import Stream

MARGIN = 0.0015  # s from a warm-up's end to the message; `poll` may overshoot by 1 ms
PUNCTUAL = 0.0005  # s either side of when a message was due
HAS_SPARE_CORES = (os.cpu_count() or 1) > 2  # with fewer, watching for a message holds up whoever is making it
LONGEST = 0.005  # s; a warm-up that took longer was held up, and says nothing of the next


class WarmUp:
    """Once for each of a stream's messages, runs the code that the next one will need."""

    def __init__(self, link: Link, stream: Stream[Any], rehearse: Callable[[], object]) -> None:
        self._link, self._stream, self._rehearse = link, stream, rehearse
        self._used = stream.payload
        self._seconds = 0.0
        self._expected = self._watch_until = -math.inf

    @property
    def due(self) -> float:
        return math.inf if self._stream.payload is self._used else self._stream.due - self._seconds - MARGIN

    def is_imminent(self, now: float) -> bool:
        """Whether it has run, and a punctual stream's message will be here any moment."""
        return self._stream.payload is self._used and now < self._watch_until

    def run(self) -> None:
        started, self._used = time.monotonic(), self._stream.payload
        was_punctual = abs(started - self._stream.age - self._expected) < PUNCTUAL
        self._expected = self._stream.due
        self._watch_until = self._expected + MARGIN if was_punctual and HAS_SPARE_CORES else -math.inf
        self._link.resubscribe()
        self._stream.decode(self._used)
        self._rehearse()
        self._seconds = min(time.monotonic() - started, LONGEST)
