"""Receiving messages from several services, and knowing the health of each."""

import math
import time
from collections import deque
from contextlib import AbstractContextManager
from typing import Any, Generic

import msgspec
import zmq

from messaging.runtime import socket_path
from messaging.services import M, Service, find_service

MAX_MESSAGE_BYTES = 1 << 20
ALIVE_PERIODS = 10
RATE_WINDOW_SECONDS = 2.0
RATE_TOLERANCE = 0.2
RECONNECT_MS = 50


class Stream(Generic[M]):
    """One service as a subscriber has seen it."""

    def __init__(self, service: Service[M]) -> None:
        self.service = service
        self.message: M | None = None  # the newest so far
        self.updated = False  # whether the last poll brought one
        self.malformed = 0  # messages dropped as undecodable or oversized
        self._times: deque[float] = deque(maxlen=math.ceil(service.rate * RATE_WINDOW_SECONDS) + 1)

    @property
    def age(self) -> float:
        """Seconds since the newest message was sent; infinite before the first."""
        return time.monotonic() - self._times[-1] if self._times else math.inf

    @property
    def alive(self) -> bool:
        return self.age < ALIVE_PERIODS / self.service.rate

    @property
    def rate(self) -> float:
        """Messages a second, lately."""
        if not self.alive or self._times[-1] <= self._times[0]:
            return 0.0
        return (len(self._times) - 1) / (self._times[-1] - self._times[0])

    @property
    def at_rate(self) -> bool:
        return abs(self.rate / self.service.rate - 1) <= RATE_TOLERANCE

    @property
    def valid(self) -> bool:
        """The newest message says that it is valid, and its publisher is still alive."""
        return self.message is not None and self.message.valid and self.alive

    @property
    def healthy(self) -> bool:
        return self.valid and self.at_rate

    def record(self, message: M, sent: float) -> None:
        if not self.alive:
            self._times.clear()  # an outage says nothing about the rate after it
        self._times.append(sent)
        self.message = message


class Subscriber(AbstractContextManager["Subscriber"]):
    """Waits on any number of services, whether or not their publishers are running yet.

    `poll` gives only each service's newest message. With `conflate=False` it gives all of them, for a logger.
    """

    def __init__(self, *services: Service[Any] | str, conflate: bool = True) -> None:
        self._conflate = conflate
        self._poller = zmq.Poller()
        self._streams: dict[str, Stream[Any]] = {}
        self._links: dict[zmq.Socket[bytes], tuple[Stream[Any], msgspec.msgpack.Decoder[Any]]] = {}
        for entry in services:
            service = find_service(entry) if isinstance(entry, str) else entry
            address = f"ipc://{socket_path(service)}"
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
            socket.linger = 0
            socket.reconnect_ivl = RECONNECT_MS
            socket.subscribe(b"")
            socket.connect(address)
            self._poller.register(socket, zmq.POLLIN)
            self._streams[service.name] = Stream(service)
            self._links[socket] = (self._streams[service.name], msgspec.msgpack.Decoder(service.type))

    def __getitem__(self, service: Service[M] | str) -> Stream[M]:
        return self._streams[service if isinstance(service, str) else service.name]

    def poll(self, timeout: float | None = None) -> list[tuple[Service[Any], Any]]:
        """Wait up to `timeout` seconds (for ever if None) for news, and return it as (service, message) pairs."""
        for stream in self._streams.values():
            stream.updated = False
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            wait_ms = None if deadline is None else math.ceil(max(deadline - time.monotonic(), 0) * 1000)
            news = [item for socket, _ in self._poller.poll(wait_ms) for item in self._drain(socket)]
            if news or (deadline is not None and time.monotonic() >= deadline):
                return news

    def _drain(self, socket: zmq.Socket[bytes]) -> list[tuple[Service[Any], Any]]:
        stream, decoder = self._links[socket]
        news = []
        while True:
            try:
                payload = socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                break
            try:
                if len(payload) > MAX_MESSAGE_BYTES:
                    raise msgspec.DecodeError
                message = decoder.decode(payload)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                stream.malformed += 1
                continue
            now = time.monotonic()
            stream.record(message, min(message.logMonoTime / 1e9 or now, now))
            news.append((stream.service, message))
        if self._conflate:
            news = news[-1:] if stream.alive else []
        stream.updated = bool(news)
        return news

    def close(self) -> None:
        for socket in self._links:
            socket.close()

    def __exit__(self, *exception: object) -> None:
        self.close()
