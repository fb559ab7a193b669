"""A compiled model: all that the engine needs to run it, without ONNX or the compiler."""

import math
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

STATE_PREFIX = "next_"
TEXEL_BYTES = {"float32": 16, "float16": 8}  # the types that can be read as an image
_SHADER = "\n// Shader: "


class Port(msgspec.Struct, frozen=True):
    """An input or output: row-major, `offset` bytes into its buffer."""

    shape: tuple[int, ...]
    dtype: str
    offset: int

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, memory: npt.NDArray[np.uint8]) -> npt.NDArray[Any]:
        return memory[self.offset : self.end].view(self.dtype).reshape(self.shape)


class Queue(msgspec.Struct, frozen=True):
    """A state as `length` equal entries along an axis, of which a run replaces the oldest."""

    axis: int = 0
    length: int = 1
    direction: int = 1
    """1 if the new entry comes last, and -1 if it comes first."""

    @property
    def slots(self) -> int:
        return self.length + 1


class StatePort(Port, frozen=True):
    """A state is a ring of slots that starts at `offset`: a spare one, and after that each entry, row-major."""

    queue: Queue
    counter: int
    """Which of the program's counters tells the kernels the spare slot's number."""

    @property
    def entries_shape(self) -> tuple[int, int, int]:
        axis, length = self.queue.axis, self.queue.length
        return length, math.prod(self.shape[:axis]), math.prod(self.shape[axis:]) // length

    def entries(self, value: npt.NDArray[Any]) -> npt.NDArray[Any]:
        length, outer, inner = self.entries_shape
        return value.reshape(outer, length, inner).swapaxes(0, 1)

    def newest(self, value: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return np.asarray(self.entries(value)[-1 if self.queue.direction > 0 else 0])

    def slot_offset(self, slot: int) -> int:
        return self.offset + slot * (self.end - self.offset) // self.queue.length


class Launch(msgspec.Struct, frozen=True):
    """Runs the tiles from `first_tile` up to `end_tile`; tiles are numbered through the whole model."""

    kernel: str
    groups: int
    group_size: int
    local_bytes: int
    first_tile: int
    end_tile: int
    window: int = 0
    """The byte at which its view of the constants starts."""
    images: tuple[tuple[str, str], ...] = ()
    """The buffers that it also reads as images, each with the type of the elements."""


class Phase(msgspec.Struct, frozen=True):
    name: str
    flops: int
    bytes: int
    launch: Launch


class Program(msgspec.Struct, frozen=True):
    source: str
    phases: list[Phase]
    launches: list[Launch]
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    states: dict[str, StatePort]
    counters: Port
    """Set for each run. A resident kernel counts finished tiles in the first, and flags a lack of range in the next.

    The last are the states'. The arena begins with the outputs, these and the inputs, so one copy goes each way.
    """
    arena_bytes: int
    state_bytes: int
    constant_bytes: int


def join_shaders(common: str, shaders: dict[str, str]) -> str:
    """One source, in a language that compiles each kernel alone: what all begin with, and each one's own part."""
    return common + "".join(f"{_SHADER}{name}\n{text}" for name, text in shaders.items())


def split_shaders(source: str) -> dict[str, str]:
    """Each kernel's whole text, by name."""
    common, *parts = source.split(_SHADER)
    return {name: f"{common}\n{text}" for name, _, text in (part.partition("\n") for part in parts)}
