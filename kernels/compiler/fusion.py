"""Decides which tensors reach memory, which loop computes each, and which loops can run side by side."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernels.compiler.graph import (
    Concat,
    Constant,
    Elementwise,
    Graph,
    Input,
    Movement,
    Reduce,
    Reshape,
    Tensor,
    View,
    replaced,
    reshaped,
    topological,
)
from kernels.compiler.index import Index, Position, counters, flatten
from kernels.target import Target

# On a GPU, a phase costs more than repeating this much arithmetic in every reader.
RECOMPUTED_ELEMENTS, RECOMPUTED_OPERATIONS = 16384, 6


class Export(NamedTuple):
    """A tensor that makes up all or part of a graph output."""

    output: str
    tensor: Tensor
    address: Callable[[Position], Index]


@dataclass(eq=False)
class Task:
    """One loop over the elements of `root`: a reduction, if that is one, then all that follows element by element."""

    root: Tensor
    phase: int
    computes: list[Tensor] = field(default_factory=list)
    exports: list[Export] = field(default_factory=list)
    reads: list[Tensor] = field(default_factory=list)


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


def fuse(graph: Graph, target: Target) -> list[list[Task]]:
    """The tasks of each phase. A task reads only what earlier phases wrote."""
    exports = [
        export
        for name, tensor in graph.outputs.items()
        for export in _exports(name, tensor, lambda at, shape=tensor.shape: flatten(at, shape))  # type: ignore[misc]
    ]
    order = topological(export.tensor for export in exports)
    shared = _shared(order, exports, target)
    placer = _Placer()
    for tensor in order:
        if isinstance(tensor, Reduce):
            placer.add_reduction(tensor)
        elif tensor in shared and (placer.host(tensor) or not placer.is_cheap(tensor, target)):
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
                tensor.channels_last |= any(reader.channels_last for reader in slides)
        for source in tensor.sources:
            if isinstance(tensor, Reduce) or tensor in shared:
                readers[source].add(tensor)
            else:
                readers[source] |= readers[tensor]
                if tensor in repeated or (isinstance(tensor, View) and tensor.size > source.size):
                    repeated.add(source)
    return shared


class _Placer:
    """Gives each stored tensor a task, in the earliest phase possible."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []
        self._producer: dict[Tensor, Task] = {}

    def add_reduction(self, tensor: Reduce) -> None:
        reads = [access for source in tensor.sources for access in self._reads(source)]
        self._record(self._new_task(tensor, reads), tensor)

    def add_stored(self, tensor: Tensor) -> None:
        self._record(self._task_for(tensor), tensor)

    def add_export(self, export: Export) -> None:
        self._task_for(export.tensor).exports.append(export)

    def host(self, tensor: Tensor) -> Task | None:
        """The task that can go on to compute this tensor while its own results are still in registers."""
        made = [(self._producer[read.tensor], read) for read in self._reads(tensor) if read.tensor in self._producer]
        if not made:
            return None
        last = max((task for task, _ in made), key=lambda task: task.phase)
        here = flatten(counters(tensor.shape), tensor.shape)
        in_step = all(
            task is last and read.tensor.size == tensor.size and flatten(read.position, read.tensor.shape) == here
            for task, read in made
            if task.phase == last.phase
        )
        return last if in_step else None

    def is_cheap(self, tensor: Tensor, target: Target) -> bool:
        if target.is_cpu or tensor.size > RECOMPUTED_ELEMENTS:
            return False
        touched = [access.tensor for access in accesses(tensor, counters(tensor.shape), self._producer)]
        return sum(isinstance(x, Elementwise) and x not in self._producer for x in touched) <= RECOMPUTED_OPERATIONS

    def _reads(self, tensor: Tensor) -> list[Access]:
        touched = accesses(tensor, counters(tensor.shape), self._producer)
        return [a for a in touched if a.tensor in self._producer or isinstance(a.tensor, Input | Constant)]

    def _task_for(self, tensor: Tensor) -> Task:
        reads = self._reads(tensor)
        if not (task := self.host(tensor)):
            return self._new_task(tensor, reads)
        task.reads += [read.tensor for read in reads if self._producer.get(read.tensor) is not task]
        return task

    def _new_task(self, root: Tensor, reads: list[Access]) -> Task:
        producers = [self._producer[read.tensor] for read in reads if read.tensor in self._producer]
        phase = max((task.phase + 1 for task in producers), default=0)
        self.tasks.append(Task(root, phase, reads=[read.tensor for read in reads]))
        return self.tasks[-1]

    def _record(self, task: Task, tensor: Tensor) -> None:
        task.computes.append(tensor)
        self._producer[tensor] = task
