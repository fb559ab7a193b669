"""camerad's three ways of running: playing files, following live cameras, and relaying another camerad."""

from collections.abc import Callable

Heartbeat = Callable[[float], None]  # promises the manager another call within that many seconds
