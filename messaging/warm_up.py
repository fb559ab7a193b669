"""Waking just before a message is due, so that it finds the processor's caches warm.

They stay warm through about 2 ms of sleep. After 50 ms, receiving and decoding take several times as long.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from messaging.link import Link
from messaging.stream import Stream

MARGIN = 0.0015  # s from a warm-up's end to the message; `poll` may overshoot by 1 ms
LONGEST = 0.005  # s; a warm-up that took longer was held up, and says nothing of the next


class WarmUp:
    """Once for each of a stream's messages, runs the code that the next one will need."""

    def __init__(self, link: Link, stream: Stream[Any], rehearse: Callable[[], object]) -> None:
        self._link, self._stream, self._rehearse = link, stream, rehearse
        self._used = stream.payload
        self._seconds = 0.0

    @property
    def due(self) -> float:
        return math.inf if self._stream.payload is self._used else self._stream.due - self._seconds - MARGIN

    def run(self) -> None:
        started, self._used = time.monotonic(), self._stream.payload
        self._link.resubscribe()
        self._stream.decode(self._used)
        self._rehearse()
        self._seconds = min(time.monotonic() - started, LONGEST)
