"""Small files that modeld keeps between runs."""

import logging
import os
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

log = logging.getLogger(__name__)

T = TypeVar("T")


def cache_dir() -> Path:
    return platformdirs.user_cache_path("flowpilot")


def load_json(path: Path, kind: type[T]) -> T | None:
    """None if the file is missing or damaged: whatever is kept this way can be worked out again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError):
        return None


def save_json(path: Path, value: object) -> None:
    """Replace the file in one step, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_bytes(msgspec.json.encode(value))
    draft.replace(path)


def remember(path: Path, value: object) -> None:
    """Save what would only take time to find again. A full or read-only disk must not stop the predictions."""
    try:
        save_json(path, value)
    except OSError as error:
        log.warning("cannot write to %s, so the next start will be slow too: %s", path.parent, error.strerror)
