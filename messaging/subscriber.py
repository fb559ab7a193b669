"""Receiving messages from several services, and knowing the health of each."""

import math
import select
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from messaging.link import Link
from messaging.messages import Message
from messaging.remote import Remote
from messaging.services import MODEL_V2, M, Service, find_service
from messaging.stream import Stream
from messaging.warm_up import WarmUp

MAX_BATCH = 2000  # messages of one service in one poll, so that a flood cannot hold the reader
IN_TRANSIT_NS = 1_000_000
LONGEST_WAIT = 3600.0  # s in one system call
# A processor that is idle for longer may power its caches down, or in a virtual machine be given to another.
NAP = 0.0001  # s
SELECT_LIMIT = 1024  # only `select` can wait for less than 1 ms, and it takes no higher descriptor


class Subscriber(AbstractContextManager["Subscriber"]):
    """Waits on any number of services, whether or not their publishers are running yet.

    `poll` gives only each service's newest message, and none that is stale. With `conflate=False` it gives them all.
    """

    # Conflating is done here: with ZMQ_CONFLATE the rate is unknowable, and multi-part messages are unsupported.
    def __init__(self, *services: Service[Any] | str, conflate: bool = True, remote: Remote | None = None) -> None:
        self._conflate = conflate
        found = [find_service(service) if isinstance(service, str) else service for service in services]
        self._streams = {service.name: Stream(service, remote=remote is not None) for service in found}
        self._links = {Link(stream.service, remote): stream for stream in self._streams.values()}
        self._poller = select.poll()
        self._descriptors = [link.descriptor for link in self._links if link.descriptor < SELECT_LIMIT]
        for link in self._links:
            self._poller.register(link.descriptor, select.POLLIN)
            self._poller.register(link.events_descriptor, select.POLLIN)
        self._superseded: list[Message | None] = []
        self._warm_ups: dict[Link, WarmUp] = {}
        if conflate and MODEL_V2 in found:  # whoever wants only the newest prediction wants it soon
            self.anticipate(MODEL_V2)

    def __getitem__(self, service: Service[M] | str) -> Stream[M]:
        return self._streams[service if isinstance(service, str) else service.name]

    def anticipate(self, service: Service[Any], rehearse: Callable[[], object] = lambda: None) -> None:
        """Have a waiting `poll` wake just before each message of a local service is due, to warm the caches for it.

        It decodes the last message again and calls `rehearse`, which should be a harmless copy of the reader's work.
        """
        for link, stream in self._links.items():
            if stream is self[service] and not stream.remote:
                self._warm_ups[link] = WarmUp(link, stream, rehearse)

    def poll(self, timeout: float = math.inf) -> list[tuple[Service[Any], Any]]:
        """Wait up to `timeout` seconds for news, and return it as (service, message) pairs."""
        deadline = time.monotonic() + timeout
        self._superseded.clear()
        news: list[tuple[Service[Any], Any]] = []
        for stream in self._streams.values():
            stream.updated = False
        while True:
            ready = self._wait(deadline)
            now = time.monotonic()
            for link, stream in self._links.items():
                if link.descriptor in ready or not link.drained:
                    self._read(link, stream, news)
                if link.events_descriptor in ready:
                    link.read_events()
                if link.redial_at <= now:
                    stream.malformed += 1
                    link.redial()
            if news or now >= deadline:
                return news
            for warm_up in self._warm_ups.values():
                if warm_up.due <= now:
                    warm_up.run()

    def _wait(self, deadline: float) -> dict[int, int]:
        """Sleep until the deadline, a chore or a descriptor calls. Returns the descriptors that are ready."""
        now, warm_ups = time.monotonic(), self._warm_ups.values()
        chores = [link.redial_at if link.drained else 0 for link in self._links] + [each.due for each in warm_ups]
        wait = max(min([deadline, *chores]) - now, 0)
        if wait and any(each.is_imminent(now) for each in warm_ups):
            select.select(self._descriptors, [], [], min(wait, NAP))
            wait = 0
        return dict(self._poller.poll(min(wait, LONGEST_WAIT) * 1000))

    def _read(self, link: Link, stream: Stream[M], news: list[tuple[Service[Any], Any]]) -> None:
        self._superseded.append(stream.message)  # freeing a prediction takes a while, so it waits for the next poll
        messages = []
        for _ in range(MAX_BATCH):
            if (payload := link.receive()) is None:
                break
            if message := stream.accept(payload):
                messages.append(message)
                # Whatever lies behind so new a message might as well be on its way still, so looking can wait.
                if not stream.remote and 0 <= time.monotonic_ns() - message.logMonoTime < IN_TRANSIT_NS:
                    break
        if self._conflate:
            messages = messages[-1:] if stream.alive else []
        for message in messages:
            stream.updated = True
            news.append((stream.service, message))

    def close(self) -> None:
        for link in self._links:
            link.close()

    def __exit__(self, *exception: object) -> None:
        self.close()
