"""Leaves out the elements that no output depends on, such as all tokens but the last in a transformer's last block.

Going back from the outputs, each tensor is given the box that holds all that its readers take. Going forward again, it
is rebuilt as only that box.
"""

from collections.abc import Iterator

from kernels.compiler.graph import (
    Concat,
    Elementwise,
    Graph,
    MatrixProduct,
    Movement,
    Pad,
    Reduce,
    Reshape,
    Softmax,
    Tensor,
    View,
    cropped,
    topological,
)
from kernels.compiler.index import Box, Position, counters, flatten, moved, whole

MOST_KEPT = 0.75  # of an axis; cutting off less would save little, and leave sizes that divide badly


def pruned(graph: Graph) -> Graph:
    order = topological(graph.outputs.values())
    boxes = {x: whole(x.shape) for x in graph.outputs.values()}
    for tensor in reversed(order):
        if tensor in boxes:
            boxes[tensor] = _worth_keeping(tensor, boxes[tensor])
            for source, box in _needs(tensor, boxes[tensor]):
                boxes[source] = _union(boxes.get(source, box), box)
    rebuilder = _Rebuilder(boxes)
    for tensor in order:
        if tensor in boxes:
            rebuilder.add(tensor)
    return Graph(graph.inputs, {name: rebuilder.kept[x] for name, x in graph.outputs.items()}, graph.queues)


def _worth_keeping(tensor: Tensor, needed: Box) -> Box:
    if not tensor.sources or not all(x.size for x in (tensor, *tensor.sources)):
        return whole(tensor.shape)
    if isinstance(tensor, Movement):
        return needed
    axes = zip(needed, whole(tensor.shape), strict=True)
    return tuple(part if len(part) <= MOST_KEPT * len(axis) else axis for part, axis in axes)


def _needs(tensor: Tensor, box: Box) -> Iterator[tuple[Tensor, Box]]:
    """What this part of the tensor takes of each source that it reads at all."""
    if not all(x.size for x in (tensor, *tensor.sources)):
        yield from ((x, whole(x.shape)) for x in tensor.sources)
    elif isinstance(tensor, Movement):
        for _, source, origin in tensor.branches(moved(counters(_shape(box)), box)):
            spans = zip(origin, source.shape, strict=True)
            yield source, tuple(range(max(index.low, 0), min(index.high + 1, size)) for index, size in spans)
    else:
        yield from ((x, box + whole(x.shape[tensor.rank :])) for x in tensor.sources)


class _Rebuilder:
    def __init__(self, boxes: dict[Tensor, Box]) -> None:
        self._boxes = boxes
        self.kept: dict[Tensor, Tensor] = {}
        """What stands for each tensor's box."""

    def add(self, tensor: Tensor) -> None:
        box = self._boxes[tensor]
        if box == whole(tensor.shape) and all(self.kept.get(x) is x or not x.sources for x in tensor.sources):
            self.kept[tensor] = tensor
            return
        needs = [(x, part) for x, part in _needs(tensor, box) if x in tensor.sources]
        sources = [self._part(x, part) for x, part in needs]
        if isinstance(tensor, View):
            new = _view(tensor, box, sources[0], needs[0][1])
        elif isinstance(tensor, Concat):
            new = Concat(sources, tensor.axis)
        elif isinstance(tensor, Pad):
            new = _pad(tensor, box, sources[0], needs[0][1])
        else:
            new = self._computed(tensor, box, sources)
        new.dtype, new.channels_last, new.is_declared = tensor.dtype, tensor.channels_last, tensor.is_declared
        self.kept[tensor] = new

    def _part(self, tensor: Tensor, box: Box) -> Tensor:
        spans = zip(box, self._boxes[tensor], strict=True)
        return cropped(self.kept[tensor], tuple(range(a.start - b.start, a.stop - b.start) for a, b in spans))

    def _computed(self, tensor: Tensor, box: Box, sources: list[Tensor]) -> Tensor:
        if isinstance(tensor, Elementwise):
            result = Elementwise(tensor.function, sources, tensor.dtype)
            if isinstance(tensor, Softmax) and result.shape[-1] == tensor.shape[-1]:
                return Softmax(result, self._part(tensor.logits, box))
            return result
        assert isinstance(tensor, Reduce)
        total = Reduce(tensor.reduction, sources, tensor.rank)
        if isinstance(tensor, MatrixProduct):
            left, right = (self._part(*need) for spread in _needs(tensor, box) for need in _needs(*spread))
            return MatrixProduct(total, (left, right))
        return total


def _view(view: View, box: Box, source: Tensor, taken: Box) -> Tensor:
    """A box of a view, whose source is now only the box that it takes."""

    def locate(at: Position) -> Position:
        return tuple(index - part.start for index, part in zip(view.locate(moved(at, box)), taken, strict=True))

    result, at = View(source, _shape(box), locate), counters(_shape(box))
    is_alike = result.shape == source.shape or (isinstance(view, Reshape) and result.size == source.size)
    if is_alike and flatten(locate(at), source.shape) == flatten(at, result.shape):
        return Reshape(source, result.shape)  # which later passes can look through
    return result


def _pad(pad: Pad, box: Box, source: Tensor, taken: Box) -> Tensor:
    if source is pad.sources[1]:
        return View(source, _shape(box), lambda at: ())
    before = [ahead + inner.start - outer.start for ahead, inner, outer in zip(pad.before, taken, box, strict=True)]
    after = [len(outer) - ahead - len(inner) for ahead, inner, outer in zip(before, taken, box, strict=True)]
    return Pad(source, before, after, pad.fill)


def _shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def _union(a: Box, b: Box) -> Box:
    return tuple(range(min(x.start, y.start), max(x.stop, y.stop)) for x, y in zip(a, b, strict=True))
