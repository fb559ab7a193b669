"""How a daemon's process is started, and what the two sides agree on."""

import ctypes
import os
import pickle
import signal
import struct
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from flowpilot import android
from flowpilot.errors import FlowpilotError
from flowpilot.manager.daemons import Entry, Program, UserService
from flowpilot.settings import Settings
from messaging import runtime_dir
from messaging.runtime import RUNTIME_DIR_VARIABLE

# In the environment, not on the command line, where every user could read a camera's password.
ARGUMENTS_VARIABLE = "FLOWPILOT_DAEMON"
DEADLINE = struct.Struct("d")  # one heartbeat: the monotonic time by which the next is due
EXIT_USER_ERROR = os.EX_CONFIG
PROGRESS = "PROGRESS"  # in place of a log level, marks a line for the status line
USER_NICENESS = 5  # a busy service of the user's must not make modeld late
PR_SET_PDEATHSIG = 1
# modeld has its CUDA context to itself and uses one stream. CUDA's defaults would hold 0.3 GB more on a large card.
LEAN_CUDA = {
    "FLOWPILOT_CUDA_EXCLUSIVE": "1",
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",
    "CUDA_DEVICE_MAX_COPY_CONNECTIONS": "1",
}

_prctl = getattr(ctypes.CDLL(None), "prctl", None)


@dataclass(frozen=True)
class DaemonArguments:
    entry: Entry
    settings: Settings
    heartbeat_fd: int | None  # None if there is no manager


def command(program: Program) -> list[str]:
    if isinstance(program, UserService):
        return [str(Path(word).expanduser()) if word.startswith("~/") else word for word in program.command]
    return [sys.executable, "-m", "flowpilot.manager.child", program.name]


def environment(program: Program, settings: Settings, heartbeat_fd: int | None = None) -> dict[str, str]:
    if isinstance(program, UserService):
        return _user_environment()
    arguments = DaemonArguments(program.run, settings, heartbeat_fd)
    variables = {"OPENBLAS_NUM_THREADS": "1", **os.environ}  # its idle threads spin, and our matrices are 3x3
    variables[ARGUMENTS_VARIABLE] = pickle.dumps(arguments).hex()
    if str(Path.cwd()) not in sys.path:
        variables["PYTHONSAFEPATH"] = "1"  # a user's messaging.py must not stand in for ours
    if program.name == "modeld" and settings.model.backend in ("auto", "cuda"):
        variables = LEAN_CUDA | variables
    if program.name == "modeld" and settings.model.backend in ("auto", "opencl"):
        variables |= android.find_driver(settings.opencl.library).environment
    return variables


def _user_environment() -> dict[str, str]:
    variables = {"PYTHONUNBUFFERED": "1", **os.environ, RUNTIME_DIR_VARIABLE: str(runtime_dir())}
    if sys.prefix != sys.base_prefix:  # as if our virtual environment were active, so that `python3` has `messaging`
        variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return variables


def prepare_child(program: Program, manager_pid: int) -> None:
    """Runs between fork and exec."""
    os.setpgrp()  # not a new session, in which Linux would ignore niceness
    if _prctl:  # the kernel kills it when the manager ends, even if it is stuck in a driver
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != manager_pid:
        os._exit(1)
    if isinstance(program, UserService):
        os.nice(USER_NICENESS)


def run_alone(program: Program, settings: Settings) -> NoReturn:
    """Become the program, with no manager. Only a new process can take up a driver's library path."""
    words = command(program)
    try:
        os.execvpe(words[0], words, environment(program, settings))
    except OSError as error:
        raise FlowpilotError(cannot_run(program, error)) from None


def cannot_run(program: Program, error: OSError) -> str:
    return f"cannot run {command(program)[0]!r}: {error.strerror}"
