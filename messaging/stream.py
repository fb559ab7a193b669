"""One service's messages as a subscriber has seen them, and their health."""

import time
from typing import Generic

import msgspec

from messaging.codec import decoder
from messaging.messages import CameraState, Message
from messaging.pace import Pace
from messaging.remote import MAX_IMAGE_MESSAGE_BYTES
from messaging.services import M, Service

MAX_MESSAGE_BYTES = 1 << 18
RATE_TOLERANCE = 0.2


def sent_ns(message: Message) -> int:
    """When a message from this machine was sent: one that waited in a queue is as old as its stamp says."""
    now = time.monotonic_ns()
    return message.logMonoTime if 0 < message.logMonoTime < now else now


class Stream(Generic[M]):
    def __init__(self, service: Service[M], *, remote: bool = False) -> None:
        self.service = service
        self.message: M | None = None  # the newest so far
        self.payload = b""  # the same, encoded
        self.updated = False  # whether the last poll brought one
        self.malformed = 0  # messages dropped as undecodable or oversized
        self.remote = remote
        self.decode = decoder(service.type)
        self._max_bytes = MAX_IMAGE_MESSAGE_BYTES if remote and service.type is CameraState else MAX_MESSAGE_BYTES
        self._pace = Pace(service)

    @property
    def age(self) -> float:
        """Seconds since the newest message was sent; infinite before the first."""
        return time.monotonic() - self._pace.newest

    @property
    def alive(self) -> bool:
        return self.age < self._pace.patience

    @property
    def due(self) -> float:
        """The monotonic time at which the next message should be sent; infinite until there have been a few."""
        return self._pace.due

    @property
    def rate(self) -> float:
        """Messages a second, lately."""
        return 1 / self._pace.period if self.alive and self._pace.period else 0.0

    @property
    def at_rate(self) -> bool:
        if self.service.slowest_rate:
            return self.rate >= self.service.slowest_rate * (1 - RATE_TOLERANCE)
        return abs(self.rate / self.service.rate - 1) <= RATE_TOLERANCE

    @property
    def valid(self) -> bool:
        """The newest message says that it is valid, and its publisher is still alive."""
        return self.message is not None and self.message.valid and self.alive

    @property
    def healthy(self) -> bool:
        return self.valid and self.at_rate

    def accept(self, payload: bytes) -> M | None:
        """Decode and account for one message; None if it is malformed."""
        try:
            message = self.decode(payload) if len(payload) <= self._max_bytes else None
        except (msgspec.DecodeError, ValueError, RecursionError):
            message = None
        if message is None:
            self.malformed += 1
            return None
        self._pace.note(time.monotonic() if self.remote else sent_ns(message) / 1e9)
        self.message, self.payload = message, payload
        return message
