"""Merges linear layers that follow one another with no activation between, where that leaves fewer weights."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from kernels.compiler.fusion import Access
from kernels.compiler.graph import Array, Constant, Graph, Reduce, Tensor, topological
from kernels.compiler.index import Index, Position, Var, counters, placed, variables
from kernels.compiler.layers import Linear, Shortcut, as_linear, take_shortcuts, with_constant
from kernels.compiler.storage import axis_order

MOST_WEIGHTS = 1 << 24  # in the layers of one merge, which stand in memory whole


class _Follower(NamedTuple):
    layer: Linear
    position: Position
    """Of the first layer's result that it reads."""
    bias: Array
    """The first layer's."""


def merge_layers(graph: Graph) -> None:
    """Changes the graph in place."""
    layers = {x: layer for x in topological(graph.outputs.values()) if (layer := as_linear(x))}
    followers: dict[Tensor, list[_Follower]] = defaultdict(list)
    for layer in layers.values():
        zeros = np.zeros(layer.depth.size, np.float32)
        (x, position), bias = with_constant(layer.inputs, "add", [layer.depth]) or (layer.inputs, zeros)
        if x in layers and x.dtype == layer.product.dtype and _sums_over_columns(layer, layers[x], position):
            followers[x].append(_Follower(layer, position, bias))
    shortcuts: dict[Tensor, Shortcut] = {}
    for x, readers in followers.items():
        first, columns = layers[x], sum(reader.layer.column.size for reader in readers)
        before = first.column.size * (first.depth.size + columns)
        if x not in shortcuts and first.depth.size * columns < before <= MOST_WEIGHTS:
            for reader in readers:
                shortcuts[reader.layer.product] = Shortcut(first.inputs.tensor, x, partial(_merged, first, reader))
    take_shortcuts(graph, shortcuts)


def _sums_over_columns(second: Linear, first: Linear, position: Position) -> bool:
    """Over all of them, once for each row."""
    *row, column = (position[axis] for axis in axis_order(first.product))
    is_whole = column == Index.of(second.depth) and second.depth.size == first.column.size
    return is_whole and second.depth not in variables(tuple(row)) and second.rows <= first.rows


def _merged(first: Linear, follower: _Follower) -> tuple[Tensor, Array]:
    second, depth = follower.layer, Var("depth", first.depth.size)
    before, after = (layer.weights.array.astype(np.float64) for layer in (first, second))
    position = (*follower.position, *[Index.of(depth)] * len(first.product.extent))
    inputs = Access(
        first.inputs.tensor, placed(first.inputs.position, counters(first.product.sources[0].shape), position)
    )
    weights = Constant((before @ after).astype(np.float32))
    product = Reduce("sum", second.operands(inputs, weights, depth), second.product.rank)
    product.dtype, product.channels_last = first.product.dtype, second.product.channels_last
    return product, (follower.bias @ after).astype(np.float32)
