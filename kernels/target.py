"""What the compiler knows about a device: plain data, which a driver fills in."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Precision = Literal["float16", "float32"]
Schedule = Literal["launches", "workers", "resident"]
"""How phases follow one another: a launch for each, or one launch of CPU workers or of resident GPU groups."""
Feature = Literal["storage16", "float16", "nans", "shuffle", "images", "matrices"]
"""16-bit stores, float16 arithmetic, NaNs kept, exchanges within a subgroup, reads as images, and matrix units."""

WARP = 32  # work items that an NVIDIA GPU runs in step


@dataclass(frozen=True)
class Choice:
    """How to write a phase for a GPU. None is left to the generator, which also cuts a value down until it fits."""

    group_size: int | None = None
    lanes: int | None = None
    rows: int | None = None
    vectors: int | None = None
    neighbours: int | None = None
    splits: int | None = None
    """These five are those of a Tiling."""
    unroll: int | None = None
    """How many steps of the reduction are written out."""
    interleave: bool = False
    """Neighbouring work items read neighbouring vectors of weights, in place of a run of vectors each."""
    shuffle: bool = False
    """A split reduction is added up within a subgroup, with no local memory."""
    half: bool = False
    """The steps that are written out are multiplied and added in float16. Their sum joins a float32 total."""
    images: int = 0
    """1 reads the constants as images, and 2 the feature maps too."""
    matrices: bool = False
    """A float16 linear layer uses the matrix units. `rows` and `vectors` then count matrices, `splits` subgroups."""


UNTUNED = Choice()


@dataclass(frozen=True)
class Target:
    groups: int
    """How many work groups fill the device."""
    group_size: int
    """Work items in a group. With one, the code is CPU-shaped: wide vectors in registers and no local memory."""
    local_bytes: int = 0
    lanes: int = 4
    registers: int = 16
    """How many vectors of `lanes` floats a work item can hold."""
    dialect: str = "opencl"
    schedule: Schedule = "launches"
    tensor_cores: bool = False
    precision: Precision = "float16"
    features: tuple[Feature, ...] = ()
    """The source defines HAS_STORAGE16 and so on."""
    subgroup_size: int = 1
    matrix_shape: tuple[int, int, int] = (0, 0, 0)
    """The rows, columns and depth of the product that a subgroup's matrix unit computes."""
    window_bytes: int | None = None
    """How much of the constants one launch can see, if not all."""
    max_group_size: int = 0
    max_local_bytes: int = 0
    """What a choice may use, where that is more than `group_size` and `local_bytes`."""
    choices: tuple[tuple[int, Choice], ...] = ()
    """By the number of the phase, from 0."""
    narrows: bool = False
    """The tensor cores take float16 even where the graph declares float32."""

    def multiplies_halves(self, declared: np.dtype[Any]) -> bool:
        return self.tensor_cores and (declared == np.float16 or (self.narrows and declared == np.float32))

    @property
    def is_tunable(self) -> bool:
        return self.schedule == "launches" and not self.is_cpu

    @property
    def is_cpu(self) -> bool:
        return self.group_size == 1


def nvidia_target(dialect: str, multiprocessors: int, local_bytes: int, precision: Precision = "float16") -> Target:
    """Ampere or newer, with one resident group on each multiprocessor."""
    return Target(
        groups=multiprocessors,
        group_size=8 * WARP,  # the most at which each work item may have all 255 registers
        local_bytes=local_bytes,
        dialect=dialect,
        schedule="resident",
        tensor_cores=precision == "float16",
        narrows=precision == "float16",
        precision=precision,
    )


def portable_target(dialect: str, units: int, max_group_size: int, local_bytes: int, precision: Precision) -> Target:
    """Any GPU: small groups, several for each compute unit, and little local memory."""
    return Target(
        groups=units * 4,
        group_size=min(128, floor_power_of_two(max_group_size)),
        local_bytes=min(local_bytes, 8192),
        dialect=dialect,
        precision=precision,
        max_group_size=max_group_size,
        max_local_bytes=local_bytes,
    )


def floor_power_of_two(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def largest_divisor(n: int, most: int) -> int:
    return max(divisor for divisor in range(1, most + 1) if n % divisor == 0)
