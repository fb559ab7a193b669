"""The entry point of every daemon's process."""

import contextlib
import ctypes
import logging
import os
import pickle
import signal
import sys
import time

from flowpilot.errors import one_line, user_errors
from flowpilot.manager.launch import DEADLINE, EXIT_USER_ERROR, ORDERS_VARIABLE, Orders

PR_SET_PDEATHSIG = 1
HEARTBEAT_RESOLUTION = 0.1  # s


class HeartbeatPipe:
    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor
        self._promised = 0.0

    def __call__(self, within: float) -> None:
        deadline = time.monotonic() + within
        if self._descriptor is None or abs(deadline - self._promised) < HEARTBEAT_RESOLUTION:
            return
        self._promised = deadline
        try:
            with contextlib.suppress(BlockingIOError):  # a stalled manager holds up nobody
                os.write(self._descriptor, DEADLINE.pack(deadline))
        except BrokenPipeError:  # the manager is gone
            sys.exit()


def die_with(manager_pid: int) -> None:
    """Have the kernel kill this process when the manager ends, even if it is stuck in a driver."""
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != manager_pid:
        sys.exit()


def main(name: str) -> None:
    orders: Orders = pickle.loads(bytes.fromhex(os.environ.pop(ORDERS_VARIABLE)))
    for signum in (signal.SIGINT, signal.SIGTERM):
        # To the manager, status 0 means that the work is finished.
        signal.signal(signum, lambda signum, _: sys.exit(128 + signum if orders.manager_pid else 0))
    if orders.manager_pid is None:
        logging.basicConfig(level=logging.INFO, format=f"{name}: %(message)s")
    else:
        die_with(orders.manager_pid)
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    try:
        orders.entry(orders.settings, HeartbeatPipe(orders.heartbeat_fd))
    except user_errors() as error:
        logging.critical("%s", one_line(error))
        sys.exit(EXIT_USER_ERROR)


if __name__ == "__main__":
    main(sys.argv[1])
