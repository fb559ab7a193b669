"""Folds a float16 layer norm or RMS norm into the linear layers that read it, so that it needs no pass over memory.

The gain goes into the weights and the bias into the layer's. Weights that sum to zero take the mean off. All that is
left is to divide each row of results by its inputs' deviation, which the product works out as they go by.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernels.compiler.codegen.weights import Packed
from kernels.compiler.fusion import Access, traced
from kernels.compiler.graph import (
    Array,
    Constant,
    Elementwise,
    Graph,
    NormalisedProduct,
    Reduce,
    Tensor,
    View,
    topological,
)
from kernels.compiler.index import Index, Position, Var, counters, placed
from kernels.compiler.storage import FEW_ROWS, axis_order
from kernels.onnx.tensors import release_mapped_pages
from kernels.target import Target

HALF = np.finfo(np.float16)


class _Norm(NamedTuple):
    x: Access
    unit: Tensor
    """x with a deviation of 1, before the gain and bias."""
    gain: Array
    bias: Array
    epsilon: float
    centres: bool


class _Layer(NamedTuple):
    norm: _Norm
    weights: Packed  # by depth and column


class _FoldedWeights(Constant):
    """Worked out only when asked for, to keep a large model small."""

    def __init__(self, layer: _Layer) -> None:
        Tensor.__init__(self, layer.weights.shape, np.dtype(np.float16))
        self._layer = layer

    @property
    def array(self) -> Array:
        rounded = _scaled(self._layer.weights.array.astype(np.float32), self._layer.norm).astype(np.float16)
        if self._layer.norm.centres:  # what rounding left of each sum goes to the weight with the finest steps
            least = (rounded.view(np.uint16) & 0x7FFF).argmin(axis=0)
            rounded[least, np.arange(least.size)] -= rounded.sum(axis=0, dtype=np.float32)
        return rounded


def fold_norms(graph: Graph, target: Target) -> None:
    """Changes the graph in place. A norm that something else reads too stays as it is."""
    order = topological(graph.outputs.values())
    layers = {x: layer for x in order if target.multiplies_halves(x.dtype) and (layer := _as_layer(x))}
    needed = set(graph.outputs.values())
    for tensor in reversed(order):
        if tensor in needed:
            needed.update([layers[tensor].norm.x.tensor] if tensor in layers else tensor.sources)
    folded: dict[Tensor, tuple[Tensor, Array]] = {}

    def with_offsets(product: Tensor, bias: Array | float = 0) -> tuple[Tensor, Tensor]:
        new, offsets = folded[product]
        constant, axis = Constant(offsets + bias), axis_order(new)[-1]
        return new, View(constant, new.shape, lambda at: [at[axis]])

    replacements: dict[Tensor, Tensor] = {}
    for tensor in order:
        if (layer := layers.get(tensor)) and layer.norm.unit not in needed:
            x = replacements.get(layer.norm.x.tensor, layer.norm.x.tensor)
            if result := _fold(tensor, layer, x):
                folded[tensor] = result
                replacements[tensor] = Elementwise("add", with_offsets(tensor), tensor.dtype)
                continue
        if tensor.sources and tensor.sources[0] in folded and (bias := _bias(tensor)) is not None:
            tensor.sources = with_offsets(tensor.sources[0], bias)
        else:
            tensor.sources = tuple(replacements.get(source, source) for source in tensor.sources)


def _fold(product: Tensor, layer: _Layer, x: Tensor) -> tuple[Tensor, Array] | None:
    """The new product and what to add to each of its columns, unless the new weights would not fit float16."""
    norm, weights, shape = layer.norm, layer.weights.array.astype(np.float32), product.sources[0].shape
    release_mapped_pages()
    offsets = np.einsum("k,kc->c", norm.bias, weights)
    weights = _scaled(weights, norm)
    lengths = np.sqrt(np.einsum("kc,kc->c", weights, weights))
    least = float(HALF.smallest_normal) * math.sqrt(len(weights))
    if not np.all((lengths == 0) | ((least < lengths) & (lengths < HALF.max))):
        return None
    read, every = tuple(map(Index.of, layer.weights.counters)), counters(shape)
    operands = [
        View(x, shape, lambda at: placed(norm.x.position, every, at)),
        View(_FoldedWeights(layer), shape, lambda at: placed(read, every, at)),
    ]
    return NormalisedProduct(product, operands, norm.epsilon, norm.centres), offsets


def _scaled(weights: Array, norm: _Norm) -> Array:
    weights *= norm.gain[:, None]
    if norm.centres:
        weights -= weights.mean(axis=0)
    return weights


def _as_layer(product: Tensor) -> _Layer | None:
    """A linear layer with many rows, whose inputs are a norm of neighbours in memory."""
    if not (isinstance(product, Reduce) and len(product.sources) == 2 and product.rank and product.dtype == np.float16):
        return None
    at = counters(product.sources[0].shape)
    columns, depths = at[axis_order(product)[-1]].variables, _variables(at[product.rank :])
    if len(columns) != 1 or len(depths) != 1:
        return None
    (column,), (depth,), (inputs, weights) = columns, depths, (traced(x, at) for x in product.sources)
    if not _is_constant_in(weights, {depth, column}) or _variables(weights.position) != {depth, column}:
        return None
    norm = _as_norm(inputs, depth)
    if not norm or product.size <= FEW_ROWS * column.size or column in _variables(norm.x.position):
        return None
    x, position = norm.x
    is_computed = isinstance(x, Elementwise | Reduce) and x.dtype == np.float16
    if not is_computed or position[axis_order(x)[-1]].terms.get(depth) != 1:
        return None
    return _Layer(norm, Packed(weights, [depth, column]))


def _as_norm(result: Access, depth: Var) -> _Norm | None:
    """However it was spelled: bias + gain * centred / sqrt(mean(centred ** 2) + epsilon), along the depth."""
    scaled, bias = _split(result, "add", [depth]) or (result, np.zeros(depth.size, np.float32))
    unit, gain = _split(scaled, "multiply", [depth]) or (scaled, np.ones(depth.size, np.float32))
    for function, root in ("multiply", "rsqrt"), ("divide", "sqrt"):
        if (terms := _arguments(unit, function)) and (spread := _arguments(terms[1], root)):
            centred, variance = terms[0], _split(spread[0], "add")
            square = variance and _averaged(variance[0], depth)
            if variance and square and _arguments(square, "multiply") == [centred, centred]:
                parts = _arguments(centred, "subtract")
                centres = bool(parts) and _averaged(parts[1], depth) == parts[0]
                return _Norm(parts[0] if centres else centred, unit.tensor, gain, bias, variance[1].item(), centres)
    return None


def _averaged(mean: Access, depth: Var) -> Access | None:
    """What this is the mean of, along the depth."""
    if not (parts := _split(mean, "multiply")) or not math.isclose(parts[1].item() * depth.size, 1, rel_tol=1e-6):
        return None
    total, row = parts[0]
    if not (isinstance(total, Reduce) and (total.reduction, total.extent) == ("sum", (depth.size,))):
        return None
    is_plain = len(total.sources) == 1 and depth not in _variables(row)
    return traced(total.sources[0], (*row, Index.of(depth))) if is_plain else None


def _bias(reader: Tensor) -> Array | None:
    """The constant that this adds to each column of a product, if that is all it does."""
    if not isinstance(reader, Elementwise):
        return None
    at = counters(reader.shape)
    parts = _split(Access(reader, at), "add", list(at[axis_order(reader.sources[0])[-1]].variables))
    return parts[1] if parts else None


def _split(access: Access, function: str, along: Sequence[Var] = ()) -> tuple[Access, Array] | None:
    """A function's two arguments, if one is a constant that varies only along these counters."""
    arguments = _arguments(access, function)
    for other, constant in (arguments, arguments[::-1]) if arguments else ():
        if _is_constant_in(constant, set(along)):
            return other, Packed(constant, along).array.astype(np.float32)
    return None


def _arguments(access: Access, function: str) -> list[Access]:
    tensor, position = access
    is_call = isinstance(tensor, Elementwise) and tensor.function == function
    return [traced(source, position) for source in tensor.sources] if is_call else []


def _is_constant_in(access: Access, variables: set[Var]) -> bool:
    return isinstance(access.tensor, Constant) and _variables(access.position) <= variables


def _variables(position: Position) -> set[Var]:
    return set().union(*(index.variables for index in position))
