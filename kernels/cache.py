"""Compiled programs, weights and driver binaries on disk. A damaged or foreign entry reads as absent."""

import contextlib
import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

logger = logging.getLogger(__name__)

MAX_BYTES = 4 << 30
CHUNK_BYTES = 1 << 20  # weights pass through in pieces, so that they never stand in memory twice
_SEAL_BYTES = hashlib.sha256().digest_size

Chunks = Iterable[bytes | memoryview]


class MissError(Exception):
    """The entry is absent or damaged."""


def load(key: str) -> bytes | None:
    try:
        return b"".join(read(key))
    except MissError:
        return None


def store(key: str, content: bytes) -> None:
    for _ in storing(key, [content]):
        pass


def read(key: str) -> Iterator[bytes]:
    """An entry in chunks, which may be used only once the last has come without a MissError."""
    path, seal = _path(key), hashlib.sha256(key.encode())
    try:
        with path.open("rb") as file:
            wanted = file.read(_SEAL_BYTES)
            while chunk := file.read(CHUNK_BYTES):
                seal.update(chunk)
                yield chunk
    except OSError as error:
        raise MissError from error
    if seal.digest() != wanted:
        logger.warning("Ignoring the damaged cache entry %s", path)
        raise MissError
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use


def storing(key: str, chunks: Chunks) -> Iterator[bytes | memoryview]:
    """Passes the chunks on, and stores them on the way.

    The seal covers the key too: some drivers crash on another device's binary, intact or not.
    """
    path, seal, remaining = _path(key), hashlib.sha256(key.encode()), iter(chunks)
    partial = path.with_suffix(f".{threading.get_native_id()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.seek(_SEAL_BYTES)
            for chunk in remaining:
                yield chunk
                seal.update(chunk)
                file.write(chunk)
            file.seek(0)
            file.write(seal.digest())
        partial.replace(path)
        _evict(keep=path)
    except OSError as error:
        logger.warning("Cannot cache compiled kernels, so the next start will be slow too: %s", error)
        yield from remaining
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _path(key: str) -> Path:
    return platformdirs.user_cache_path("flowpilot") / "kernels" / hashlib.sha256(key.encode()).hexdigest()


def _evict(keep: Path) -> None:
    kept = 0
    for entry in sorted(os.scandir(keep.parent), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > MAX_BYTES and entry.name != keep.name:
            Path(entry).unlink(missing_ok=True)
