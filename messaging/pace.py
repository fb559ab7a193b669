"""How often a service's messages come, and so when the newest has grown stale."""

import math
from collections import deque
from typing import Any

from messaging.services import Service

ALIVE_PERIODS = 10  # of the service's own rate
SLOW_ALIVE_PERIODS = 3  # of the measured rate, where the publisher may be slower than that
RATE_WINDOW_SECONDS = 2.0
SLOW_WINDOW_MESSAGES = 20
CYCLE = 4  # messages; from a camera of 25 or 30 fps they come unevenly, but the pattern repeats after this many


class Pace:
    """The times, in seconds on any one clock, at which a service's last messages were sent."""

    def __init__(self, service: Service[Any]) -> None:
        self._slowest, self._cycle_seconds = service.slowest_rate, CYCLE / service.rate
        self._least_patience = ALIVE_PERIODS / service.rate
        self._most_patience = SLOW_ALIVE_PERIODS / self._slowest if self._slowest else self._least_patience
        window = SLOW_WINDOW_MESSAGES if self._slowest else math.ceil(service.rate * RATE_WINDOW_SECONDS)
        self._times: deque[float] = deque(maxlen=window + 1)
        self.newest = -math.inf

    def note(self, sent: float) -> None:
        if abs(sent - self.newest) >= self._most_patience:
            self._times.clear()  # an outage says nothing about the rate after it
        self._times.append(sent)
        self.newest = sent

    @property
    def period(self) -> float:
        """The mean seconds between two messages; 0 until there have been two."""
        times = self._times
        return max(times[-1] - times[0], 0.0) / (len(times) - 1) if len(times) > 1 else 0.0

    @property
    def due(self) -> float:
        """When the next message should be sent; infinite until there have been a few."""
        return self._times[-CYCLE] + self._cycle_seconds if len(self._times) >= CYCLE else math.inf

    @property
    def patience(self) -> float:
        """For how many seconds the newest message stands."""
        if not self._slowest:
            return self._least_patience
        times = self._times
        # The last interval counts too, so that a publisher which slows down is followed at once.
        period = max(self.period, times[-1] - times[-2]) if len(times) > 1 else 1 / self._slowest
        return min(max(SLOW_ALIVE_PERIODS * period, self._least_patience), self._most_patience)
