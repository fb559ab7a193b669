"""A way to do a task, with what it is expected to cost.

Costs are cycles of one multiprocessor. The rates here were measured on an H100. Each form's own weights were fitted to
the times of random plans for common layers on that GPU, with 8 groups and with 132.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernels.compiler.codegen.writer import Form
from kernels.target import Target

SCHEDULERS = 4  # in a multiprocessor; each issues the instructions of two warps
LATENCY = 900  # from starting a load to having its value, when many are started together
INSTRUCTION = 2  # when all eight warps run it, two to a scheduler
FINISHING_INSTRUCTION = 2.6  # those of an activation also wait for the special-function unit
COLD_INSTRUCTION = 3  # to fetch one for the first time
PEAK_BYTES_PER_CYCLE = 60  # into one multiprocessor
STORED_BYTES_PER_CYCLE = 24  # out of one
SECTOR_BYTES = 32  # a store of part of one takes as long as two whole ones
CACHE_BYTES_PER_CYCLE = 7500  # out of the L2 cache, for all of them together
CONTENDED_BYTE = 5e-5  # what each group's loads add to every other's
INTERFERENCE = 0.3  # of a unit's work that does not hide behind that of a busier one


class Plan(NamedTuple):
    form: Callable[..., Form]
    """Takes the nest, a writer, the target, the number of groups, and `shape`."""
    shape: Any
    blocks: int
    setup: float
    each: float
    """A group that does n of the blocks takes `setup + n * each`."""


def transfer(nbytes: float, target: Target) -> float:
    return nbytes / min(PEAK_BYTES_PER_CYCLE, CACHE_BYTES_PER_CYCLE / target.groups)


def contention(nbytes: float, target: Target) -> float:
    return CONTENDED_BYTE * nbytes * target.groups


def storing(nbytes: float, run_bytes: int) -> float:
    """For stores that write so many neighbouring bytes at a time."""
    whole, part = divmod(run_bytes, SECTOR_BYTES)
    return nbytes / run_bytes * (whole + 2 * bool(part)) * SECTOR_BYTES / STORED_BYTES_PER_CYCLE


def overlapped(*cycles: float) -> float:
    """For units that work at the same time."""
    return max(cycles) + INTERFERENCE * (sum(cycles) - max(cycles))
