"""Compiled programs and driver binaries on disk. A damaged or foreign entry reads as absent."""

import contextlib
import hashlib
import logging
import os
import threading
from pathlib import Path

import platformdirs

logger = logging.getLogger(__name__)

MAX_BYTES = 2 << 30
_SEAL_BYTES = hashlib.sha256().digest_size


def load(key: str) -> memoryview | None:
    path = _path(key)
    try:
        entry = memoryview(path.read_bytes())
    except OSError:
        return None
    if entry[:_SEAL_BYTES] != _seal(key, entry[_SEAL_BYTES:]):
        logger.warning("Ignoring the damaged cache entry %s", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction goes by last use
    return entry[_SEAL_BYTES:]


def store(key: str, content: bytes) -> None:
    path = _path(key)
    partial = path.with_suffix(f".{threading.get_native_id()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_seal(key, content) + content)
        partial.replace(path)
        _evict(path.parent)
    except OSError as error:
        logger.warning("Cannot cache compiled kernels, so the next start will be slow too: %s", error)


def _path(key: str) -> Path:
    return platformdirs.user_cache_path("flowpilot") / "kernels" / hashlib.sha256(key.encode()).hexdigest()


def _seal(key: str, content: bytes | memoryview) -> bytes:
    """Covers the key too: some drivers crash on another device's binary, intact or not."""
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def _evict(folder: Path) -> None:
    kept = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > MAX_BYTES:
            Path(entry).unlink(missing_ok=True)
