"""Decides which tensors reach memory, which loop computes each, and which loops can run side by side."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernels.compiler.graph import (
    Attention,
    Concat,
    Constant,
    Elementwise,
    Graph,
    Input,
    Movement,
    Reduce,
    Reshape,
    Shape,
    Tensor,
    View,
    factors,
    replaced,
    reshaped,
    topological,
)
from kernels.compiler.index import Index, Position, counters, flatten, is_permutation, placed, variables
from kernels.compiler.magnification import magnified
from kernels.target import Target

# On a GPU, a phase costs more than repeating this much arithmetic in every reader.
RECOMPUTED_ELEMENTS, RECOMPUTED_OPERATIONS = 16384, 6
LONGEST_ROW = 4096  # that a warp holds in its registers


class Export(NamedTuple):
    """A tensor that makes up all or part of a graph output."""

    output: str
    tensor: Tensor
    address: Callable[[Position], Index]


@dataclass(eq=False)
class Task:
    """One loop over the elements of `root`: a reduction, if that is one, then all that follows element by element.

    A task that `keeps_rows` holds each row that it reduces in registers, as a layer norm or a softmax wants. It may
    reduce the row again, and compute tensors that have an element for each of the row's.
    """

    root: Tensor
    phase: int
    computes: list[Tensor] = field(default_factory=list)
    exports: list[Export] = field(default_factory=list)
    reads: list[Tensor] = field(default_factory=list)
    is_narrowed: bool = False
    """The root is a float32 product whose factors may be rounded to float16, and so may leave its range."""
    keeps_rows: bool = False
    expansion: "Task | None" = None
    """The layer that makes the root's input within this task; see expansions.py."""
    positions: dict[Tensor, Position] = field(default_factory=dict)
    """For each result that is transposed or as large as the rows: the element that is computed at `counters`."""

    @property
    def results(self) -> list[Tensor]:
        return [*self.computes, *(export.tensor for export in self.exports)]

    @property
    def takes_halves(self) -> bool:
        return self.is_narrowed or self.root.dtype == np.float16

    @property
    def counters(self) -> Position:
        """One for each axis of the root, and then for each that it reduces."""
        return counters(self.root.shape + (self.root.extent if isinstance(self.root, Reduce) else ()), "root")

    def position(self, tensor: Tensor, at: Position) -> Position:
        """Which of a result's elements is computed where the counters are `at`."""
        if tensor in self.positions:
            return placed(self.positions[tensor], self.counters, at)
        return reshaped(at[: self.root.rank], self.root.shape, tensor.shape)


class Access(NamedTuple):
    tensor: Tensor
    position: Position


def accesses(
    tensor: Tensor, position: Position, stored: Collection[Tensor], through_branches: bool = True
) -> Iterator[Access]:
    """Every element that computing this one touches, as far back as tensors that are in memory."""
    seen, stack = set(), [Access(tensor, position)]
    while stack:
        if (access := stack.pop()) in seen:
            continue
        seen.add(access)
        yield access
        tensor, position = access
        if isinstance(tensor, Movement):
            if len(branches := tensor.branches(position)) == 1 or through_branches:
                stack += [Access(branch.source, branch.position) for branch in reversed(branches)]
        elif isinstance(tensor, Elementwise) and tensor not in stored:
            stack += [Access(source, position) for source in reversed(tensor.sources)]


def traced(tensor: Tensor, position: Position) -> Access:
    """Where an element comes from, as far back as it is only moved and there is one possibility."""
    while isinstance(tensor, Movement) and len(branches := tensor.branches(position)) == 1:
        _, tensor, position = branches[0]
    return Access(tensor, position)


def fuse(graph: Graph, target: Target) -> list[list[Task]]:
    """The tasks of each phase. A task reads only what earlier phases wrote."""
    exports = [
        export
        for name, tensor in graph.outputs.items()
        for export in _exports(name, tensor, lambda at, shape=tensor.shape: flatten(at, shape))  # type: ignore[misc]
    ]
    order = topological(export.tensor for export in exports)
    shared = _shared(order, exports, target)
    placer = _Placer(target, _narrowed(order) if target.narrows else set())
    for tensor in order:
        if isinstance(tensor, Reduce | Attention):
            placer.add_reduction(tensor)
        elif tensor in shared and (placer.host(tensor) or not placer.is_cheap(tensor)):
            placer.add_stored(tensor)
    for export in exports:
        placer.add_export(export)
    phases: list[list[Task]] = [[] for _ in range(max((task.phase + 1 for task in placer.tasks), default=0))]
    for task in placer.tasks:
        phases[task.phase].append(task)
    return phases


def _exports(output: str, tensor: Tensor, address: Callable[[Position], Index]) -> Iterator[Export]:
    """Looks through reshapes and concatenations, so that each part is written straight to its place."""
    if isinstance(tensor, Reshape):
        source = tensor.sources[0]
        yield from _exports(output, source, lambda at: address(reshaped(at, source.shape, tensor.shape)))
    elif isinstance(tensor, Concat):
        for part, start in zip(tensor.sources, tensor.starts, strict=True):

            def shifted(at: Position, start: int = start, axis: int = tensor.axis) -> Index:
                return address(replaced(at, axis, at[axis] + start))

            yield from _exports(output, part, shifted)
    elif tensor.size:
        yield Export(output, tensor, address)


def _shared(order: list[Tensor], exports: list[Export], target: Target) -> set[Tensor]:
    """The element-wise results that would be computed more than once unless they were stored."""
    readers: dict[Tensor, set[Tensor | Export]] = defaultdict(set)
    repeated: set[Tensor] = set()
    shared: set[Tensor] = set()
    for export in exports:
        readers[export.tensor].add(export)
    for tensor in reversed(order):
        if isinstance(tensor, Elementwise) and (len(readers[tensor]) > 1 or tensor in repeated):
            shared.add(tensor)
            if not target.is_cpu:  # a convolution there loads its input channels as vectors
                slides = (r for r in readers[tensor] if isinstance(r, Reduce) and r.rank == tensor.rank)
                tensor.channels_last |= any(r.channels_last and _reads_as_channels(r, tensor) for r in slides)
        for source in tensor.sources:
            if isinstance(tensor, Reduce | Attention) or tensor in shared:
                readers[source].add(tensor)
                if isinstance(tensor, Attention):
                    repeated.add(source)
            else:
                readers[source] |= readers[tensor]
                if tensor in repeated or (isinstance(tensor, View) and tensor.size > source.size):
                    repeated.add(source)
    return shared


def _reads_as_channels(window: Reduce, tensor: Tensor) -> bool:
    """False if a transposition between them makes the tensor's last axis the channels already."""
    at = counters(window.sources[0].shape)
    channels = variables((at[1], *at[window.rank :][:1]))
    read = next((origin for x, origin in accesses(window.sources[0], at, [tensor]) if x is tensor), None)
    return not (read and read[-1].variables and read[-1].variables <= channels)


class _Host(NamedTuple):
    task: Task
    position: Position | None = None  # if the tensor's elements are in another order than the root's


class _Placer:
    """Gives each stored tensor a task, in the earliest phase possible."""

    def __init__(self, target: Target, narrowed: set[Tensor]) -> None:
        self.tasks: list[Task] = []
        self._target, self._narrowed = target, narrowed
        self._producer: dict[Tensor, Task] = {}

    def add_reduction(self, tensor: Reduce | Attention) -> None:
        reads = [access for source in tensor.sources for access in self._reads(source)]
        task, awaited = self._last_producer(reads)
        if task and self._may_keep_rows(task) and _reduces_same_rows(task, awaited, tensor):
            task.keeps_rows = True
            self._record(self._join(task, reads), tensor)
        else:
            self._record(self._new_task(tensor, reads), tensor)

    def add_stored(self, tensor: Tensor) -> None:
        self._record(self._task_for(tensor), tensor)

    def add_export(self, export: Export) -> None:
        self._task_for(export.tensor).exports.append(export)

    def host(self, tensor: Tensor) -> _Host | None:
        """The task that can go on to compute this tensor while its own results are still in registers."""
        task, awaited = self._last_producer(self._reads(tensor))
        if not task:
            return None
        here = flatten(counters(tensor.shape), tensor.shape)
        if all(x.size == tensor.size and x not in task.positions and flatten(at, x.shape) == here for x, at in awaited):
            return _Host(task)  # element n needs only element n of each result
        orders = (at for at in self._likely_positions(task, awaited, tensor) if _in_step(task, awaited, tensor, at))
        return next((_Host(task, position) for position in orders), None)

    def is_cheap(self, tensor: Tensor) -> bool:
        if self._target.is_cpu or tensor.size > RECOMPUTED_ELEMENTS:
            return False
        touched = [access.tensor for access in accesses(tensor, counters(tensor.shape), self._producer)]
        return sum(isinstance(x, Elementwise) and x not in self._producer for x in touched) <= RECOMPUTED_OPERATIONS

    def _reads(self, tensor: Tensor) -> list[Access]:
        touched = accesses(tensor, counters(tensor.shape), self._producer)
        return [a for a in touched if a.tensor in self._producer or isinstance(a.tensor, Input | Constant)]

    def _last_producer(self, reads: list[Access]) -> tuple[Task | None, list[Access]]:
        """The task that is waited for longest, if that is only one, and what is read of its results."""
        made = [(self._producer[read.tensor], read) for read in reads if read.tensor in self._producer]
        phase = max((task.phase for task, _ in made), default=0)
        last = {task for task, _ in made if task.phase == phase}
        return last.pop() if len(last) == 1 else None, [read for task, read in made if task.phase == phase]

    def _may_keep_rows(self, task: Task) -> bool:
        """Only NVIDIA's generator has such a form, for a plain reduction along one axis."""
        root = task.root
        if self._target.schedule != "resident" or not isinstance(root, Reduce) or len(root.sources) > 1:
            return False
        return len(root.extent) == 1 and 1 < root.extent[0] <= LONGEST_ROW

    def _likely_positions(self, task: Task, awaited: list[Access], tensor: Tensor) -> Iterator[Position]:
        """Guesses at which of the tensor's elements the task could compute at its counters. Each covers them all."""
        for result, origin in awaited:
            # The tensor reads a result through a transposition: undo that.
            if result.size == tensor.size and is_permutation(read := flatten(origin, result.shape), tensor.size):
                in_hand = flatten(task.position(result, task.counters), result.shape)
                yield _solve(read, tensor.shape, in_hand)
        if self._may_keep_rows(task) and tensor.size == task.root.sources[0].size:
            # A norm's result has the shape of the tensor whose rows are reduced: go through both alike.
            for x, origin in accesses(task.root.sources[0], task.counters, self._producer):
                if x.shape == tensor.shape and is_permutation(flatten(origin, x.shape), x.size):
                    yield origin

    def _task_for(self, tensor: Tensor) -> Task:
        reads = self._reads(tensor)
        if not (host := self.host(tensor)):
            return self._new_task(tensor, reads)
        task, position = host
        if position is not None and tensor not in task.computes:
            task.positions[tensor] = position
            task.keeps_rows |= tensor.size != task.root.size
            # What neighbouring lanes compute should be neighbours in memory.
            channel_moves_fastest = tensor.rank > 2 and position[1].variables & _fastest_counter(task).variables
            tensor.channels_last = bool(channel_moves_fastest)
        return self._join(task, reads)

    def _join(self, task: Task, reads: list[Access]) -> Task:
        task.reads += [read.tensor for read in reads if self._producer.get(read.tensor) is not task]
        return task

    def _new_task(self, root: Tensor, reads: list[Access]) -> Task:
        producers = [self._producer[read.tensor] for read in reads if read.tensor in self._producer]
        phase = max((task.phase + 1 for task in producers), default=0)
        self.tasks.append(Task(root, phase, reads=[read.tensor for read in reads], is_narrowed=root in self._narrowed))
        return self.tasks[-1]

    def _record(self, task: Task, tensor: Tensor) -> None:
        task.computes.append(tensor)
        self._producer[tensor] = task


def _narrowed(order: list[Tensor]) -> set[Tensor]:
    """The float32 products that may be multiplied in float16."""
    sensitive = magnified(order)
    products = (x for x in order if factors(x) and x.dtype == np.float32)
    return {x for x in products if isinstance(x, Attention) or (x not in sensitive and _can_be_watched(x))}


def _can_be_watched(root: Tensor) -> bool:
    """Underflow shows as a warp's sums all being tiny. One or two, in a last fragment, could be so by chance."""
    columns = root.shape[1 if root.channels_last and root.rank > 2 else -1] if root.rank else 1
    return columns % 8 not in (1, 2)


def _fastest_counter(task: Task) -> Index:
    if task.keeps_rows:
        return task.counters[-1]
    return task.counters[1 if task.root.channels_last else task.root.rank - 1]


def _solve(permutation: Index, shape: Shape, value: Index) -> Position:
    """The position at which a permutation of a shape's counters has this value."""
    steps = (sum(permutation.terms[var] for var in counter.variables) for counter in counters(shape))
    return tuple(value // step % size if size > 1 else Index() for step, size in zip(steps, shape, strict=True))


def _reduces_same_rows(task: Task, reads: list[Access], reduction: Tensor) -> bool:
    """As a norm's variance does after its mean, or a softmax's sum after its maximum."""
    root, (source, *others) = task.root, reduction.sources
    is_alike = not others and (reduction.shape, source.shape) == (root.shape, root.sources[0].shape)
    return is_alike and _in_step(task, reads, source, task.counters)


def _in_step(task: Task, reads: list[Access], reader: Tensor, position: Position) -> bool:
    """Whether the reader's element at `position` reads only the elements that the task has in hand."""
    own = counters(reader.shape)
    return all(
        flatten(placed(origin, own, position), x.shape) == flatten(task.position(x, task.counters), x.shape)
        for x, origin in reads
    )
