"""Warnings about files, which replay may read more than once."""

import functools
import logging


@functools.lru_cache(maxsize=1000)
def warn_once(message: str) -> None:
    logging.getLogger("flowpilot").warning("%s", message)
