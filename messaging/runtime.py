"""The private folder that holds the sockets and frame rings."""

import os
import re
import socket
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import zmq

from messaging.errors import MessagingError
from messaging.services import SERVICES, Service

RUNTIME_DIR_VARIABLE = "FLOWPILOT_RUNTIME_DIR"
RUN_ID_VARIABLE = "FLOWPILOT_RUN_ID"
RUN_FILE_PREFIX = ".flowpilot-run-"
RING_FILE_PREFIX = ".flowpilot-ring-"
RING_TARGET = re.compile(rf"/proc/\d+/fd/\d+|{re.escape(RING_FILE_PREFIX)}\w+")


def runtime_dir() -> Path:
    """Create the folder if need be, and make sure that no other user can enter it."""
    # Not XDG_RUNTIME_DIR: a boot service and a login shell must agree, and it vanishes at logout.
    default = Path(tempfile.gettempdir(), f"flowpilot-{os.getuid()}")
    folder = Path(os.environ.get(RUNTIME_DIR_VARIABLE) or default).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # A sticky folder, such as /tmp itself, is everyone's even if root owns it.
        if status.st_mode & stat.S_ISVTX or {status.st_uid, folder.lstat().st_uid} != {os.getuid()}:
            raise MessagingError(f"{folder} is not yours alone; set {RUNTIME_DIR_VARIABLE} to a folder of your own")
        if stat.S_IMODE(status.st_mode) != 0o700:
            folder.chmod(0o700)
    except OSError as error:
        raise MessagingError(f"cannot use {folder} for sockets: {error.strerror}") from error
    return folder


def socket_path(service: Service[Any]) -> Path:
    path = runtime_dir() / service.name
    if len(os.fsencode(path)) > zmq.IPC_PATH_MAX_LEN:
        raise MessagingError(f"{path} is too long for a socket; set {RUNTIME_DIR_VARIABLE} to a shorter path")
    return _unless_foreign(path, stat.S_ISSOCK)


def ring_path(service: Service[Any]) -> Path:
    """A link to the ring's memory, or to the file that stands in for it."""
    path = runtime_dir() / f"{service.name}.ring"
    return _unless_foreign(path, lambda mode: stat.S_ISLNK(mode) and bool(RING_TARGET.fullmatch(str(path.readlink()))))


def ring_file(path: Path) -> Path:
    """What the link at `path` leads to on a system without anonymous shared memory."""
    return path.with_name(f"{RING_FILE_PREFIX}{path.stem}")


def remove_ring(path: Path) -> None:
    path.unlink(missing_ok=True)
    ring_file(path).unlink(missing_ok=True)


def _unless_foreign(path: Path, is_ours: Callable[[int], bool]) -> Path:
    """ZeroMQ and the ring replace whatever lies at their paths, and the folder may hold a user's files."""
    with suppress(FileNotFoundError):
        if not is_ours(path.lstat().st_mode):
            raise MessagingError(f"{path} is not flowpilot's; move it, or set {RUNTIME_DIR_VARIABLE} to another folder")
    return path


@contextmanager
def new_run() -> Iterator[None]:
    """Mark the life of one manager, for the processes that it starts. Files from `run_file` last no longer."""
    os.environ[RUN_ID_VARIABLE] = os.urandom(8).hex()
    try:
        yield
    finally:
        del os.environ[RUN_ID_VARIABLE]
        for path in runtime_dir().glob(f"*{RUN_FILE_PREFIX}*"):  # with those of killed managers, and unfinished ones
            path.unlink(missing_ok=True)


def run_file(name: str) -> Path | None:
    """Where a daemon keeps what should outlast its own restart, but not the run. None without a manager."""
    run = os.environ.get(RUN_ID_VARIABLE)
    return runtime_dir() / f"{RUN_FILE_PREFIX}{run}.{name}" if run else None


def is_published(service: Service[Any]) -> bool:
    """Whether a live process holds the service's socket, as opposed to a file left by a killed one."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(socket_path(service)))
        except BlockingIOError:  # held by a process too busy to accept
            return True
        except OSError:
            return False
    return True


def remove_stale_files(custom: Iterable[Service[Any]] = ()) -> None:
    """Remove the sockets and rings of publishers that were killed."""
    for service in (*SERVICES.values(), *custom):
        with suppress(MessagingError):  # a user's own file has that name
            if not is_published(service):
                socket_path(service).unlink(missing_ok=True)
                remove_ring(ring_path(service))
