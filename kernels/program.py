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
    """An input, output or state tensor: row-major, `offset` bytes into its buffer."""

    shape: tuple[int, ...]
    dtype: str
    offset: int

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def view(self, memory: npt.NDArray[np.uint8]) -> npt.NDArray[Any]:
        return memory[self.offset : self.end].view(self.dtype).reshape(self.shape)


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
    states: dict[str, Port]
    counters: Port
    """Zeroed for each run. A resident kernel counts finished tiles in the first, and flags a lack of range in the next.

    The arena begins with the outputs, these and the inputs, so that one copy goes each way.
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
