"""The viewer's web server, on loopback. While nobody watches it subscribes to nothing and draws nothing."""

import errno
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec

from flowpilot.errors import FlowpilotError
from flowpilot.viewer.config import ViewerConfig

if TYPE_CHECKING:
    from flowpilot.viewer.monitor import Monitor

NICENESS = 10
IDLE_SECONDS = 2.0
MIN_WIDTH, MAX_WIDTH = 320, 1280
LOCAL_HOSTS = ("127.0.0.1", "localhost")
PAGE_FOLDER = Path(__file__).with_name("page")
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/viewer.css": ("viewer.css", "text/css"),
    "/viewer.js": ("viewer.js", "text/javascript"),
}


def run(config: ViewerConfig, heartbeat: Callable[[float], None]) -> None:
    try:
        server = Server(config.port)
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error.strerror})"
        raise FlowpilotError(f"port {config.port} {problem}; set another port under [viewer]") from None
    os.nice(NICENESS)
    with server:
        while True:
            heartbeat(10)  # generous, as a busy machine serves this process last
            server.handle_request()
            server.rest_if_unwatched()


class Server(ThreadingHTTPServer):
    timeout = 1.0

    def __init__(self, port: int) -> None:
        super().__init__((LOCAL_HOSTS[0], port), Handler)
        self._lock = threading.Lock()
        self._monitor: Monitor | None = None
        self._watchers = 0
        self._last_watched = 0.0

    @contextmanager
    def watching(self) -> Iterator["Monitor"]:
        from flowpilot.viewer.monitor import Monitor

        with self._lock:
            monitor = self._monitor = self._monitor or Monitor()
            self._watchers += 1
        try:
            yield monitor
        finally:
            with self._lock:
                self._watchers -= 1
                self._last_watched = time.monotonic()

    def rest_if_unwatched(self) -> None:
        with self._lock:
            if self._monitor and not self._watchers and time.monotonic() - self._last_watched > IDLE_SECONDS:
                self._monitor.close()
                self._monitor = None

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a closed tab is no error
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        # Otherwise any web site could point its own name at 127.0.0.1 and watch the camera.
        if self.headers.get("Host", "").partition(":")[0] not in LOCAL_HOSTS:
            self.send_error(HTTPStatus.FORBIDDEN, "The viewer answers only as 127.0.0.1 or localhost")
        elif path in PAGE_FILES:
            name, content_type = PAGE_FILES[path]
            self._send((PAGE_FOLDER / name).read_bytes(), content_type)
        elif path == "/snapshot":
            self._send_snapshot(dict(parse_qsl(query)))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_snapshot(self, query: dict[str, str]) -> None:
        try:
            after, width = int(query.get("after", 0)), int(query.get("width", MAX_WIDTH))
        except ValueError:
            self.send_error(HTTPStatus.BAD_REQUEST, "after and width are whole numbers")
            return
        with self.server.watching() as monitor:
            snapshot = monitor.snapshot(after, min(max(width, MIN_WIDTH), MAX_WIDTH))
        self._send(msgspec.json.encode(snapshot), "application/json")

    def _send(self, body: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Twenty requests a second would drown the log."""
