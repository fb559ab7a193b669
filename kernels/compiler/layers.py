"""Recognises linear layers and the arithmetic round them, and replaces layers with ones that read from further back."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernels.compiler.codegen.weights import Packed
from kernels.compiler.fusion import Access, traced
from kernels.compiler.graph import Array, Constant, Elementwise, Graph, Reduce, Tensor, View, topological
from kernels.compiler.index import Index, Var, counters, placed, variables
from kernels.compiler.storage import axis_order


class Linear(NamedTuple):
    """A matrix product with constant weights, or a 1x1 convolution. Positions are in its sources' `counters`."""

    product: Reduce
    inputs: Access
    weights: Packed
    """By depth and column."""
    depth: Var
    column: Var

    @property
    def rows(self) -> int:
        return self.product.size // self.column.size

    def operands(self, inputs: Access, weights: Constant, depth: Var) -> list[Tensor]:
        """The sources of a product of the same shape, which sums along another depth."""
        every = (*counters(self.product.shape), Index.of(depth))
        shape, weight = (*self.product.shape, depth.size), (Index.of(depth), Index.of(self.column))
        return [
            View(inputs.tensor, shape, lambda at: placed(inputs.position, every, at)),
            View(weights, shape, lambda at: placed(weight, every, at)),
        ]


class Shortcut(NamedTuple):
    """A way for a layer to read `source` itself, and so do without `skipped`."""

    source: Tensor
    skipped: Tensor
    build: Callable[[], tuple[Tensor, Array] | None]
    """The new product and what to add to each of its columns, unless it turns out unfit."""


def as_linear(product: Tensor) -> Linear | None:
    if not (isinstance(product, Reduce) and len(product.sources) == 2 and product.rank and product.sources[0].size):
        return None
    at = counters(product.sources[0].shape)
    columns, depths = _column(product).variables, variables(at[product.rank :])
    if len(columns) != 1 or len(depths) != 1:
        return None
    (column,), (depth,), (inputs, weights) = columns, depths, (traced(x, at) for x in product.sources)
    is_matrix = isinstance(weights.tensor, Constant) and variables(weights.position) == {depth, column}
    if not is_matrix or column in variables(inputs.position):
        return None
    return Linear(product, inputs, Packed(weights, [depth, column]), depth, column)


def take_shortcuts(graph: Graph, shortcuts: Mapping[Tensor, Shortcut]) -> None:
    """Changes the graph in place. A shortcut is of no use if something else needs what it skips."""
    order, needed = topological(graph.outputs.values()), set(graph.outputs.values())
    for tensor in reversed(order):
        if tensor in needed:
            needed.update([shortcuts[tensor].source] if tensor in shortcuts else tensor.sources)
    built = {x: new for x, way in shortcuts.items() if way.skipped not in needed and (new := way.build())}
    sums = {x: Elementwise("add", _terms(*new), x.dtype) for x, new in built.items()}
    for x, total in sums.items():
        total.is_declared = x.is_declared
    for tensor in [*order, *(view for new, _ in built.values() for view in new.sources)]:
        if isinstance(tensor, Elementwise) and (old := tensor.sources[0]) in built and (bias := _bias(tensor)):
            tensor.sources = _terms(built[old][0], built[old][1] + bias[1])
        else:
            tensor.sources = tuple(sums.get(source, source) for source in tensor.sources)


def with_constant(access: Access, function: str, along: Sequence[Var] = ()) -> tuple[Access, Array] | None:
    """A function's two arguments, if one is a constant that varies only along these counters."""
    found = arguments(access, function)
    for other, constant in (found, found[::-1]) if found else ():
        if isinstance(constant.tensor, Constant) and variables(constant.position) <= set(along):
            return other, Packed(constant, along).array.astype(np.float32)
    return None


def arguments(access: Access, function: str) -> list[Access]:
    """Empty unless the element is a result of this function."""
    tensor, position = access
    is_call = isinstance(tensor, Elementwise) and tensor.function == function
    return [traced(source, position) for source in tensor.sources] if is_call else []


def _column(product: Tensor) -> Index:
    return counters(product.shape)[axis_order(product)[-1]]


def _bias(reader: Tensor) -> tuple[Access, Array] | None:
    return with_constant(Access(reader, counters(reader.shape)), "add", list(_column(reader.sources[0]).variables))


def _terms(product: Tensor, offsets: Array) -> tuple[Tensor, Tensor]:
    axis = axis_order(product)[-1]
    return product, View(Constant(offsets), product.shape, lambda at: [at[axis]])
