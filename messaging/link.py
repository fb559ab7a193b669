"""One subscription's socket, kept connected whatever the other end sends."""

import math
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

import zmq

from messaging.remote import MAX_IMAGE_MESSAGE_BYTES, Remote
from messaging.runtime import socket_path
from messaging.services import Service

RECONNECT_MS = 50
REDIAL_SECONDS = 0.2
DONTWAIT = int(zmq.DONTWAIT)
REMOTE_QUEUE_MESSAGES = 8  # they may hold whole pictures


class Link:
    """ZeroMQ reconnects after a publisher dies, but gives up for good after a breach of protocol: garbage, a wrong
    key, or a message too large to hold. The link watches for that and dials again.
    """

    def __init__(self, service: Service[Any], remote: Remote | None) -> None:
        self._address = remote.endpoint(service) if remote else f"ipc://{socket_path(service)}"
        options = {**remote.options("client"), zmq.RCVHWM: REMOTE_QUEUE_MESSAGES} if remote else {}
        options |= {zmq.LINGER: 0, zmq.RECONNECT_IVL: RECONNECT_MS, zmq.MAXMSGSIZE: MAX_IMAGE_MESSAGE_BYTES}
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        for option, value in options.items():
            self.socket.set(option, value)
        self._monitor: zmq.Socket[bytes] = self.socket.get_monitor_socket(
            zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        )
        self._monitor.set(zmq.RCVHWM, 0)  # a full monitor would stall every socket of the process
        # So would one that was closed before its socket, as the garbage collector might do with a forgotten link.
        self.close = weakref.finalize(self, _close, self.socket, self._monitor)
        # Polling ZeroMQ's sockets costs system calls for each on every wake-up, and polling their descriptors does not.
        # But a descriptor signals news only once its socket has been found empty.
        self.descriptor: int = self.socket.fileno()
        self.events_descriptor: int = self._monitor.fileno()
        self.drained = False
        self.redial_at = math.inf
        self.read_events()
        self.socket.subscribe(b"")
        self.socket.connect(self._address)

    def receive(self) -> bytes | None:
        """The next message, if one is waiting."""
        try:
            payload = self.socket.recv(DONTWAIT)
        except zmq.Again:
            self.drained = True
            return None
        self.drained = False
        return payload

    def resubscribe(self) -> None:
        """Changes nothing, but runs ZeroMQ's threads at both ends and the connection between them."""
        self.socket.subscribe(b"")
        self.drained = False

    def read_events(self) -> None:
        """A lost connection that ZeroMQ does not retry is ours to redial."""
        while self._monitor.poll(0):
            lost = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder) == zmq.EVENT_DISCONNECTED
            self.redial_at = time.monotonic() + REDIAL_SECONDS if lost else math.inf

    def redial(self) -> None:
        self.redial_at, self.drained = math.inf, False
        with suppress(zmq.ZMQError):  # already forgotten
            self.socket.disconnect(self._address)
        self.socket.connect(self._address)


def _close(socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes]) -> None:
    if not socket.closed:
        socket.disable_monitor()
        monitor.close()
        socket.close()
