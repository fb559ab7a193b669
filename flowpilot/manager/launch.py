"""How a daemon's process is started, and what the two sides agree on."""

import os
import pickle
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from flowpilot import android
from flowpilot.manager.daemons import Daemon, Entry
from flowpilot.settings import Settings

# In the environment, not in the arguments, where every user could read a camera's password.
ORDERS_VARIABLE = "FLOWPILOT_DAEMON"
DEADLINE = struct.Struct("d")  # one heartbeat: the monotonic time by which the next is due
EXIT_USER_ERROR = os.EX_CONFIG


@dataclass(frozen=True)
class Orders:
    entry: Entry
    settings: Settings
    manager_pid: int | None
    heartbeat_fd: int | None


def command(daemon: Daemon) -> list[str]:
    return [sys.executable, "-m", "flowpilot.manager.child", daemon.name]


def environment(daemon: Daemon, settings: Settings, heartbeat_fd: int | None = None) -> dict[str, str]:
    manager_pid = None if heartbeat_fd is None else os.getpid()
    orders = Orders(daemon.run, settings, manager_pid, heartbeat_fd)
    variables = {"OPENBLAS_NUM_THREADS": "1", **os.environ}  # its idle threads spin, and our matrices are 3x3
    variables[ORDERS_VARIABLE] = pickle.dumps(orders).hex()
    if str(Path.cwd()) not in sys.path:
        variables["PYTHONSAFEPATH"] = "1"  # a user's messaging.py must not stand in for ours
    if daemon.name == "modeld" and settings.model.backend in ("auto", "opencl"):
        variables |= android.find_driver(settings.opencl.library).environment
    return variables


def run_alone(daemon: Daemon, settings: Settings) -> NoReturn:
    """Become the daemon, with no manager. Only a new process can take up a driver's library path."""
    os.execve(sys.executable, command(daemon), environment(daemon, settings))
