"""Finds a graph's state, and among it the queues: those that drop their oldest entry and take a new one each run."""

from kernels.compiler.fusion import traced
from kernels.compiler.graph import Graph, Input, Tensor, cropped, replaced
from kernels.compiler.index import Index, counters, moved, whole
from kernels.program import STATE_PREFIX, Queue


def with_queues(inputs: dict[str, Input], outputs: dict[str, Tensor]) -> Graph:
    """A queue's output becomes only its new entry. Any other state is a queue of one entry."""
    outputs, queues = dict(outputs), {}
    for name, x in inputs.items():
        if (after := outputs.get(STATE_PREFIX + name)) and (after.shape, after.dtype) == (x.shape, x.dtype):
            outputs[STATE_PREFIX + name], queues[name] = _as_queue(x, after) or (after, Queue())
    return Graph(inputs, outputs, queues)


def _as_queue(before: Input, after: Tensor) -> tuple[Tensor, Queue] | None:
    """However the graph spells the shift, a corner's origin tells what it must be."""
    if not before.size:
        return None
    for direction, corner in (1, [0] * before.rank), (-1, [size - 1 for size in before.shape]):
        origin = traced(after, tuple(map(Index, corner))).position
        for axis, (index, start, length) in enumerate(zip(origin, corner, before.shape, strict=False)):
            if (step := abs(index.constant - start)) and step < length and length % step == 0:
                kept, new = range(length - step), range(length - step, length)
                if direction < 0:
                    kept, new = range(step, length), range(step)
                box = replaced(whole(before.shape), axis, kept)
                at = moved(counters([len(part) for part in box]), box)
                if traced(after, at) == (before, replaced(at, axis, at[axis] + direction * step)):
                    return cropped(after, replaced(box, axis, new)), Queue(axis, length // step, direction)
    return None
