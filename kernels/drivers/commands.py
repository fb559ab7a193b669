"""What a device is asked to do, as data that each driver records in its own way."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernels.program import Launch

Bytes = npt.NDArray[np.uint8]
# A driver's own objects, which only that driver looks into. Dropping one frees what it holds.
Buffer = Any
Module = Any


def as_bytes(array: npt.NDArray[Any]) -> Bytes:
    """The array's own memory if it is contiguous, and otherwise a row-major copy."""
    return array.ravel().view(np.uint8)


class Upload(NamedTuple):
    buffer: Buffer
    offset: int
    source: Bytes
    """Part of an array from `Device.pinned`, or of one that `Device.lock` took."""


class Download(NamedTuple):
    buffer: Buffer
    offset: int
    destination: Bytes
    """Part of an array from `Device.pinned`."""


class Dispatch(NamedTuple):
    module: Module
    kernel: str
    groups: int
    group_size: int
    buffers: tuple[Buffer, ...]
    integers: tuple[int, ...] = ()
    local_bytes: int = 0
    cooperative: bool = False
    """Its groups wait for one another, so all must run at once."""
    window: int = 0
    """The byte at which the kernel's first buffer starts, for a target with `window_bytes`."""
    images: tuple[tuple[Buffer, str], ...] = ()
    """Further arguments: buffers as images of four "float32" or "float16" to a texel."""

    @staticmethod
    def of(launch: Launch, module: Module, buffers: Mapping[str, Buffer], cooperative: bool = False) -> "Dispatch":
        """A model's launch. The buffers are the constants, arena, state and next state, by these names and in order."""
        return Dispatch(
            module,
            launch.kernel,
            launch.groups,
            launch.group_size,
            tuple(buffers.values()),
            (launch.first_tile, launch.end_tile),
            launch.local_bytes,
            cooperative,
            launch.window,
            tuple((buffers[name], dtype) for name, dtype in launch.images),
        )


Command = Upload | Download | Dispatch


class Commands:
    """Commands to run in order, again and again. They keep their buffers and arrays alive."""

    def __init__(self, commands: Iterable[Command], rehearsal: Callable[[], object] | None = None) -> None:
        self.commands = tuple(commands)
        self.rehearsal = rehearsal
        """A harmless copy of the host's work on the results. Called during the wait, it warms the caches for that."""
        self.recordings: dict[tuple[Commands, ...], Callable[[], None]] = {}
        """By the commands that follow these in the same submission."""
