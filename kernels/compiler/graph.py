"""The few kinds of tensor that every ONNX operator is lowered to."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from kernels.compiler.index import Box, Guard, Index, Position, flatten, moved, unflatten, whole, within
from kernels.program import Queue

Shape = tuple[int, ...]
Array = npt.NDArray[Any]
Reduction = Literal["sum", "product", "max", "min"]


class Tensor:
    """Values are computed as float32 whatever `dtype` says; it records the type that the graph declares."""

    def __init__(self, shape: Iterable[int], dtype: np.dtype[Any], sources: Sequence[Tensor] = ()) -> None:
        self.shape: Shape = tuple(int(size) for size in shape)
        self.rank, self.size = len(self.shape), math.prod(self.shape)
        self.dtype, self.sources = dtype, tuple(sources)
        self.channels_last: bool = any(source.channels_last and source.rank == self.rank for source in sources)
        self.nesting: int = max((source.nesting + 1 for source in sources), default=0)
        """The longest way back to a tensor that is sure to be in memory."""
        self.is_declared = False
        """Its values are some node's result, and so fit `dtype`. A step within a node, such as a sum, may not."""

    def __add__(self, other: Tensor | float) -> Tensor:
        return apply("add", self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return apply("subtract", self, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return apply("multiply", self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return apply("divide", self, other)


class Input(Tensor):
    pass


class Constant(Tensor):
    def __init__(self, array: npt.ArrayLike) -> None:
        self._array: Array = np.asarray(array)
        super().__init__(self._array.shape, self._array.dtype)

    @property
    def array(self) -> Array:
        return self._array


class Elementwise(Tensor):
    """A function of sources that all have this tensor's shape."""

    def __init__(self, function: str, sources: Sequence[Tensor], dtype: np.dtype[Any]) -> None:
        super().__init__(sources[0].shape, dtype, sources)
        self.function = function


class Reduce(Tensor):
    """Reduces the product of its one or two sources over their trailing axes, `extent`.

    With the right views as sources this is a matrix product, any convolution, or a pooling.
    """

    def __init__(self, reduction: Reduction, sources: Sequence[Tensor], kept_axes: int) -> None:
        super().__init__(sources[0].shape[:kept_axes], sources[0].dtype, sources)
        self.reduction, self.extent = reduction, sources[0].shape[kept_axes:]
        self.nesting = 0


class MatrixProduct(Reduce):
    """Remembers its two matrices, so that attention can be recognised."""

    def __init__(self, product: Tensor, factors: tuple[Tensor, Tensor]) -> None:
        super().__init__("sum", product.sources, product.rank)
        self.factors = factors


class NormalisedProduct(Reduce):
    """A product over sqrt(epsilon + v), where v is its inputs' variance if it `centres`, or else their mean square."""

    def __init__(self, like: Tensor, sources: Sequence[Tensor], epsilon: float, centres: bool) -> None:
        super().__init__("sum", sources, like.rank)
        self.epsilon, self.centres, self.channels_last = epsilon, centres, like.channels_last


class Softmax(Elementwise):
    """A softmax along the last axis. It remembers its argument, so that attention can be recognised."""

    def __init__(self, quotient: Tensor, logits: Tensor) -> None:
        super().__init__("divide", quotient.sources, quotient.dtype)
        self.logits = logits


class Attention(Tensor):
    """softmax(logits) times the values, where `logits` follows element by element from `scores`.

    The sources are queries, keys and values, each [..., token, feature], and then whatever else the logits read.
    `scores`, which is `scale` times the products of queries and keys, is never stored.
    """

    def __init__(self, like: Tensor, sources: Sequence[Tensor], scores: Tensor, scale: float, logits: Tensor) -> None:
        super().__init__(like.shape, like.dtype, sources)
        self.scores, self.scale, self.logits = scores, scale, logits
        self.channels_last = False


class Branch(NamedTuple):
    guard: Guard
    source: Tensor
    position: Position


class Movement(Tensor):
    """Takes each element from somewhere in a source. It is never stored: its readers do the address arithmetic."""

    def branches(self, position: Position) -> list[Branch]:
        """Where the element may come from. The first branch whose guard holds is taken, or else the last."""
        possible = []
        for guard, source, origin in self._candidates(position):
            if all(index.low < 0 for index in guard):
                possible.append(Branch(tuple(index for index in guard if index.high >= 0), source, origin))
                if not possible[-1].guard:
                    break
        return possible

    def _candidates(self, position: Position) -> Iterable[Branch]:
        raise NotImplementedError


class View(Movement):
    def __init__(self, source: Tensor, shape: Iterable[int], locate: Callable[[Position], Iterable[Index]]) -> None:
        super().__init__(shape, source.dtype, [source])
        self.locate = locate

    def _candidates(self, position: Position) -> Iterable[Branch]:
        yield Branch((), self.sources[0], tuple(self.locate(position)))


class Reshape(View):
    def __init__(self, source: Tensor, shape: Sequence[int], dtype: np.dtype[Any] | None = None) -> None:
        if math.prod(shape) != source.size:
            raise ValueError(f"cannot reshape {source.shape} to {tuple(shape)}")
        inner = source.sources[0] if isinstance(source, Reshape) else source
        super().__init__(inner, shape, lambda position: reshaped(position, self.shape, inner.shape))
        self.dtype = dtype or source.dtype


class Concat(Movement):
    def __init__(self, parts: Sequence[Tensor], axis: int) -> None:
        first = parts[0].shape
        if len({replaced(part.shape, axis, 0) for part in parts}) > 1:
            raise ValueError(f"cannot join {[part.shape for part in parts]} along axis {axis}")
        length = sum(part.shape[axis] for part in parts)
        super().__init__(replaced(first, axis, length), parts[0].dtype, [part for part in parts if part.size])
        self.axis = axis
        self.starts = np.cumsum([0] + [part.shape[axis] for part in self.sources[:-1]]).tolist()

    def _candidates(self, position: Position) -> Iterable[Branch]:
        index = position[self.axis]
        for part, start in zip(self.sources, self.starts, strict=True):
            yield Branch(
                within(index, start, start + part.shape[self.axis]), part, replaced(position, self.axis, index - start)
            )
        yield Branch((), Constant(np.float32(0)), ())  # only reached under an outer guard that fails


class Pad(Movement):
    def __init__(self, source: Tensor, before: Sequence[int], after: Sequence[int], fill: float = 0) -> None:
        shape = [a + size + b for a, size, b in zip(before, source.shape, after, strict=True)]
        super().__init__(shape, source.dtype, [source, Constant(np.float32(fill))])
        self.before, self.fill = before, fill

    def _candidates(self, position: Position) -> Iterable[Branch]:
        source, fill = self.sources
        inner = tuple(index - before for index, before in zip(position, self.before, strict=True))
        padded_axes = [axis for axis in range(self.rank) if self.before[axis] or self.shape[axis] != source.shape[axis]]
        yield Branch(sum((within(inner[axis], 0, source.shape[axis]) for axis in padded_axes), ()), source, inner)
        yield Branch((), fill, ())


@dataclass
class Graph:
    inputs: dict[str, Input]
    outputs: dict[str, Tensor]
    queues: dict[str, Queue]
    """The inputs that are state."""


def is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, Constant) or (isinstance(tensor, Movement) and all(map(is_constant, tensor.sources)))


def factors(x: Tensor) -> tuple[Tensor, ...]:
    """The sources that a layer or attention multiplies together. Other tensors have none."""
    is_product = isinstance(x, Attention) or (isinstance(x, Reduce) and len(x.sources) == 2)
    return x.sources[:3] if is_product else ()


def replaced(values: Sequence[Any], axis: int, value: Any) -> tuple[Any, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def reshaped(position: Position, shape: Shape, new_shape: Shape) -> Position:
    """The same element's position after a reshape."""
    if shape and new_shape and shape[-1] == new_shape[-1] > 1:  # an index that padding takes out of range cannot carry
        return (*reshaped(position[:-1], shape[:-1], new_shape[:-1]), position[-1])
    if [size for size in shape if size > 1] != [size for size in new_shape if size > 1]:
        return unflatten(flatten(position, shape), new_shape)
    moving = iter(index for index, size in zip(position, shape, strict=True) if size > 1)
    return tuple(next(moving) if size > 1 else Index() for size in new_shape)


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    if x.shape == tuple(shape):
        return x
    if np.broadcast_shapes(x.shape, tuple(shape)) != tuple(shape):
        raise ValueError(f"cannot broadcast {x.shape} to {tuple(shape)}")
    skipped = len(shape) - x.rank
    return View(x, shape, lambda at: (at[skipped + axis] if size > 1 else Index() for axis, size in enumerate(x.shape)))


def cropped(x: Tensor, box: Box) -> Tensor:
    return x if box == whole(x.shape) else View(x, map(len, box), lambda at: moved(at, box))


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    view = View(x, [x.shape[axis] for axis in order], lambda at: (at[axis] for axis in np.argsort(order)))
    view.channels_last = False
    return view


def flipped(x: Tensor) -> Tensor:
    """With its last two axes swapped."""
    axes = list(range(x.rank))
    return transpose(x, axes[:-2] + axes[-2:][::-1])


def stored(x: Tensor) -> Tensor:
    """The same values, kept in memory rather than worked out by each reader: a reduction over no axes."""
    return Reduce("max", [Reshape(x, x.shape)], x.rank)


def apply(function: str, *arguments: Tensor | float, dtype: npt.DTypeLike | None = None) -> Tensor:
    """One of the code generator's functions, with numpy's broadcasting."""
    tensors = [x if isinstance(x, Tensor) else Constant(np.float32(x)) for x in arguments]
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    dtype = dtype or next(x.dtype for x in arguments if isinstance(x, Tensor))
    return Elementwise(function, [broadcast(x, shape) for x in tensors], np.dtype(dtype))


def topological(roots: Iterable[Tensor]) -> list[Tensor]:
    """Everything that the roots depend on, sources first."""
    order: dict[Tensor, None] = {}
    stack = list(roots)[::-1]
    while stack:
        waiting = [source for source in stack[-1].sources if source not in order]
        if waiting:
            stack += waiting[::-1]
        else:
            order[stack.pop()] = None
    return list(order)
