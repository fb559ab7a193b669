"""Folds a float16 layer norm or RMS norm into the linear layers that read it, so that it needs no pass over memory.

The gain goes into the weights and the bias into the layer's. Weights that sum to zero take the mean off. All that is
left is to divide each row of results by its inputs' deviation, which the product works out as they go by.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from kernels.compiler.fusion import Access, traced
from kernels.compiler.graph import (
    Array,
    Constant,
    Elementwise,
    Graph,
    NormalisedProduct,
    Reduce,
    Tensor,
    topological,
)
from kernels.compiler.index import Index, Var, variables
from kernels.compiler.layers import Linear, Shortcut, arguments, as_linear, take_shortcuts, with_constant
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


class _FoldedWeights(Constant):
    """Worked out only when asked for, to keep a large model small."""

    def __init__(self, weights: Constant, norm: _Norm) -> None:
        Tensor.__init__(self, weights.shape, np.dtype(np.float16))
        self._weights, self._norm = weights, norm

    @property
    def array(self) -> Array:
        rounded = _scaled(self._weights.array.astype(np.float32), self._norm).astype(np.float16)
        if self._norm.centres:  # what rounding left of each sum goes to the weight with the finest steps
            least = (rounded.view(np.uint16) & 0x7FFF).argmin(axis=0)
            rounded[least, np.arange(least.size)] -= rounded.sum(axis=0, dtype=np.float32)
        return rounded


def fold_norms(graph: Graph, target: Target) -> None:
    """Changes the graph in place. A norm that something else reads too stays as it is."""
    shortcuts = {}
    for x in topological(graph.outputs.values()):
        layer = as_linear(x) if x.dtype == np.float16 and target.multiplies_halves(x.dtype) else None
        norm = _as_norm(layer.inputs, layer.depth) if layer and layer.rows > FEW_ROWS else None
        if layer and norm and _can_be_copied(norm.x, layer.depth):
            shortcuts[x] = Shortcut(norm.x.tensor, norm.unit, partial(_folded, layer, norm))
    take_shortcuts(graph, shortcuts)


def _can_be_copied(inputs: Access, depth: Var) -> bool:
    """Whether they will lie in memory as float16, with the depth innermost."""
    x, position = inputs
    is_computed = isinstance(x, Elementwise | Reduce) and x.dtype == np.float16
    return is_computed and position[axis_order(x)[-1]].terms.get(depth) == 1


def _folded(layer: Linear, norm: _Norm) -> tuple[Tensor, Array] | None:
    """None if the new weights would not fit float16."""
    weights = layer.weights.array.astype(np.float32)
    release_mapped_pages()
    offsets = np.einsum("k,kc->c", norm.bias, weights)
    weights = _scaled(weights, norm)
    lengths = np.sqrt(np.einsum("kc,kc->c", weights, weights))
    least = float(HALF.smallest_normal) * math.sqrt(len(weights))
    if not np.all((lengths == 0) | ((least < lengths) & (lengths < HALF.max))):
        return None
    operands = layer.operands(norm.x, _FoldedWeights(layer.weights, norm), layer.depth)
    return NormalisedProduct(layer.product, operands, norm.epsilon, norm.centres), offsets


def _scaled(weights: Array, norm: _Norm) -> Array:
    weights *= norm.gain[:, None]
    if norm.centres:
        weights -= weights.mean(axis=0)
    return weights


def _as_norm(result: Access, depth: Var) -> _Norm | None:
    """However it was spelled: bias + gain * centred / sqrt(mean(centred ** 2) + epsilon), along the depth."""
    scaled, bias = with_constant(result, "add", [depth]) or (result, np.zeros(depth.size, np.float32))
    unit, gain = with_constant(scaled, "multiply", [depth]) or (scaled, np.ones(depth.size, np.float32))
    for function, root in ("multiply", "rsqrt"), ("divide", "sqrt"):
        if (terms := arguments(unit, function)) and (spread := arguments(terms[1], root)):
            centred, variance = terms[0], with_constant(spread[0], "add")
            square = variance and _averaged(variance[0], depth)
            if variance and square and arguments(square, "multiply") == [centred, centred]:
                parts = arguments(centred, "subtract")
                centres = bool(parts) and _averaged(parts[1], depth) == parts[0]
                return _Norm(parts[0] if centres else centred, unit.tensor, gain, bias, variance[1].item(), centres)
    return None


def _averaged(mean: Access, depth: Var) -> Access | None:
    """What this is the mean of, along the depth."""
    if not (parts := with_constant(mean, "multiply")) or not math.isclose(
        parts[1].item() * depth.size, 1, rel_tol=1e-6
    ):
        return None
    total, row = parts[0]
    if not (isinstance(total, Reduce) and (total.reduction, total.extent) == ("sum", (depth.size,))):
        return None
    is_plain = len(total.sources) == 1 and depth not in variables(row)
    return traced(total.sources[0], (*row, Index.of(depth))) if is_plain else None
