"""Gives every stored tensor its place in one of the device buffers. Space is reused after its last reader."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernels.compiler.fusion import Task
from kernels.compiler.graph import Constant, Graph, Tensor, replaced
from kernels.compiler.index import Index, Position, Table, Var, flatten
from kernels.compiler.storage import axis_order, stored_as_float16
from kernels.onnx.tensors import release_mapped_pages
from kernels.program import STATE_PREFIX, Port, StatePort
from kernels.target import Target

ALIGNMENT = 128
LINE_INTEGERS = ALIGNMENT // 4
CHUNK_BYTES = 8 << 20


class Spare(NamedTuple):
    """The number of a ring's spare slot: a variable, which a task loads from one of the counters."""

    slot: Var
    counters: Region
    counter: int


@dataclass(frozen=True, eq=False)
class Region:
    space: str
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: tuple[int, ...]
    """The axes from the outermost in memory to the innermost."""
    spare: Spare | None = None
    """For a state's ring, and for the new entry that goes to its spare slot."""

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.start + _aligned(self.nbytes)

    @property
    def port(self) -> Port:
        return Port(self.shape, self.dtype.name, self.start)

    def address(self, position: Position) -> Index:
        return flatten(tuple(position[axis] for axis in self.order), [self.shape[axis] for axis in self.order])

    def unturned(self, position: Position) -> Index:
        """The address while a ring's spare slot is its last, which shows the strides."""
        address = self.address(position)
        return address.substitute({self.spare.slot: self.spare.slot.size - 1}).rejoined() if self.spare else address

    @property
    def origin(self) -> Index:
        """Where a result's first element is stored."""
        return Index.of(self.spare.slot) * math.prod(self.shape) if self.spare else Index()


@dataclass(frozen=True, eq=False)
class Ring(Region):
    """A state, whose shape here is the number of slots and then an entry's shape."""

    axis: int = 0

    def address(self, position: Position) -> Index:
        assert self.spare
        slots, entry = self.shape[0], Index()
        if slots > 2:
            entry, within = divmod(position[self.axis], self.shape[1 + self.axis])
            position = replaced(position, self.axis, within)
        return flatten(((Index.of(self.spare.slot) + entry + 1) % slots, *position), self.shape)


class Memory:
    def __init__(self, graph: Graph, phases: list[list[Task]], target: Target) -> None:
        self.sizes = {"constants": 0, "arena": 0, "state": 0}
        self.regions: dict[Tensor, Region] = {}
        self.outputs: dict[str, Region] = {}
        self._constants: list[tuple[Constant, Region]] = []
        self._tables: dict[Table, Constant] = {}
        self.states: dict[str, StatePort] = {}
        for name, output in graph.outputs.items():
            if name not in [STATE_PREFIX + state for state in graph.queues]:
                self.outputs[name] = self._append("arena", output.dtype, output.shape)
        # A cache line for the finished tiles, then for each CPU worker a row with its claims in each phase, and
        # then each state's spare slot.
        self.counter_row = _aligned(len(phases) * 4) // 4
        workers = target.groups if target.schedule == "workers" else 0
        first_spare = LINE_INTEGERS + workers * self.counter_row
        self.counters = self._append("arena", np.int32, (first_spare + len(graph.queues),))
        for counter, name in enumerate(graph.queues, first_spare):
            self._add_state(name, graph, counter)
        # Smallest first: the host writes those, while a large input may be filled on the device.
        for x in sorted(graph.inputs.values(), key=lambda x: x.size * x.dtype.itemsize):
            if x not in self.regions:
                self.regions[x] = self._append("arena", x.dtype, x.shape)
        self._place_intermediates(phases, target)

    def constant(self, tensor: Constant, dtype: npt.DTypeLike = np.float32) -> Region:
        if tensor not in self.regions:
            self.regions[tensor] = self._append("constants", dtype, tensor.shape)
            self._constants.append((tensor, self.regions[tensor]))
        return self.regions[tensor]

    def forget_constants(self, beyond_bytes: int) -> None:
        """Constants that lie further back than this are stored again if they are used again."""
        for tensor, region in self._constants:
            if region.start < self.sizes["constants"] - beyond_bytes and self.regions.get(tensor) is region:
                del self.regions[tensor]

    def table(self, table: Table) -> Region:
        return self.constant(self._tables.setdefault(table, Constant(table.values)), np.int32)

    def constant_chunks(self) -> Iterator[memoryview]:
        """The content of the constants' buffer, in pieces, so that a large model never stands in memory whole."""
        start, waiting = 0, []
        for constant in self._constants:
            waiting.append(constant)
            end = constant[1].end
            if end - start >= CHUNK_BYTES or constant is self._constants[-1]:
                chunk = np.zeros(end - start, np.uint8)
                for each, region in waiting:
                    Port(region.shape, region.dtype.name, region.start - start).view(chunk)[...] = each.array
                release_mapped_pages()
                yield chunk.data
                start, waiting = end, []

    def _append(self, space: str, dtype: npt.DTypeLike, shape: tuple[int, ...], order: tuple[int, ...] = ()) -> Region:
        region = Region(space, self.sizes[space], np.dtype(dtype), shape, order or tuple(range(len(shape))))
        self.sizes[space] = region.end
        return region

    def _add_state(self, name: str, graph: Graph, counter: int) -> None:
        """Kernels take the one buffer twice: as "state" to read entries, and as "next_state" to write new ones."""
        x, queue, entry = graph.inputs[name], graph.queues[name], graph.outputs[STATE_PREFIX + name]
        spare, start = Spare(Var(f"spare{len(self.states)}", queue.slots), self.counters, counter), self.sizes["state"]
        self.states[name] = StatePort(x.shape, x.dtype.name, start, queue, counter)
        self.regions[x] = Ring("state", start, x.dtype, (queue.slots, *entry.shape), (), spare, queue.axis)
        self.outputs[STATE_PREFIX + name] = Region("next_state", start, x.dtype, entry.shape, (), spare)
        self.sizes["state"] = self.regions[x].end

    def _place_intermediates(self, phases: list[list[Task]], target: Target) -> None:
        """Only a tensor of the same shape takes over a region, so each part stays with the core that caches it."""
        last_read = {x: task.phase for tasks in phases for task in tasks for x in task.reads}
        halved = stored_as_float16(phases, target)
        free_after: dict[Region, int] = {}
        for phase, tasks in enumerate(phases):
            for x in (x for task in tasks for x in task.computes if x in last_read):
                kind = (np.dtype(np.float16 if x in halved else np.float32), x.shape, axis_order(x))
                free = (r for r, last in free_after.items() if last < phase and (r.dtype, r.shape, r.order) == kind)
                self.regions[x] = next(free, None) or self._append("arena", *kind)
                free_after[self.regions[x]] = last_read[x]


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT
