"""Overlapping decoding and writing with inference. FFmpeg, OpenCV and the back ends all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import cv2

T = TypeVar("T")

DEPTH = 3


def keep_opencv_to_one_thread() -> None:
    """For a process that only replays. Its cores are all busy, and OpenCV's own threads spin while they wait."""
    cv2.setNumThreads(1)


def read_ahead(items: Iterator[T], depth: int = DEPTH) -> Iterator[T]:
    """The same items, made on another thread a few steps early."""
    with ThreadPoolExecutor(1, "read") as thread:

        def fetch() -> Future[T | None]:
            return thread.submit(lambda: next(items, None))

        coming = deque(fetch() for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(fetch())
            yield item


@contextmanager
def write_behind(write: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """A stand-in for `write` that runs it on another thread, in order. Its errors surface a few calls later."""
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "write") as thread:

        def submit(item: T) -> None:
            pending.append(thread.submit(write, item))
            if len(pending) > DEPTH:
                pending.popleft().result()

        yield submit
        for future in pending:
            future.result()
