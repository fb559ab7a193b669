"""Output files that never replace an input, and that appear only once they are complete."""

import errno
import fcntl
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from flowpilot.errors import FlowpilotError


def check_output(path: Path, suffixes: Collection[str], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that must not or cannot be written."""
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise FlowpilotError(f"{path} is an input, so it will not be overwritten")
    if path.suffix.lower() not in suffixes:
        raise FlowpilotError(f"{path} must end in {' or '.join(suffixes)}")
    if path.exists() and not path.is_file():
        raise FlowpilotError(f"{path} is not a file")
    if not path.parent.is_dir():
        raise FlowpilotError(f"cannot write {path}: there is no folder {path.parent}")


def as_text(path: Path) -> str:
    """A file's name need not be UTF-8, but JSON and plots must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


def partial_path(path: Path) -> Path:
    """Where `path` is written first. Always the same place, so that what a killed run left behind is reused."""
    path = path.resolve()
    return path.with_name(f".{path.name}.partial")


@contextmanager
def open_output(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well."""
    partial = partial_path(path)
    with os.fdopen(os.open(partial, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FlowpilotError(f"another process is writing {path}") from None
        try:
            file.truncate()
            yield file
            file.flush()
            os.fsync(file.fileno())
            partial.replace(path.resolve())
        except BaseException as error:
            partial.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                with suppress(OSError):  # closing would try to write the rest again
                    file.close()
                raise FlowpilotError(f"cannot write {path}: {error.strerror}") from None
            raise
