"""Lays a reduction's weights out in the order in which its loops read them, as float16 where they fit."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from kernels.compiler.fusion import Access
from kernels.compiler.graph import Array, Constant, Movement, Tensor, View
from kernels.compiler.index import Index, Position, Var, flatten
from kernels.compiler.memory import Memory
from kernels.target import Target

FEW_WEIGHTS = 8192  # halving fewer saves no time, and still costs accuracy
ROUNDING_LIMIT = 2**-11  # what float16 loses on numbers within its normal range


def is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, Constant) or (isinstance(tensor, Movement) and all(map(is_constant, tensor.sources)))


def pack(weights: Access, loops: Sequence[Var], summed: Collection[Var], memory: Memory, target: Target) -> Access:
    """The same values from a new constant with one axis for each loop that they vary in."""
    while isinstance(weights.tensor, View):  # sheds the axes that the weights are only broadcast along
        weights = Access(*weights.tensor.branches(weights.position)[0][1:])
    order = [loop for loop in loops if any(loop in index.variables for index in weights.position)]
    shape = [loop.size for loop in order]
    grid = dict(zip(order, np.indices(shape, np.int32, sparse=True), strict=True))
    packed = Constant(np.broadcast_to(_evaluate(*weights, grid), shape))
    summed_axes = tuple(axis for axis, loop in enumerate(order) if loop in summed)
    halve = target.precision == "float16" and packed.size > FEW_WEIGHTS and _fits_float16(packed.array, summed_axes)
    memory.constant(packed, np.float16 if halve else np.float32)
    return Access(packed, tuple(map(Index.of, order)))


def _evaluate(tensor: Tensor, position: Position, grid: Mapping[Var, Array]) -> Array:
    if isinstance(tensor, Constant):
        return np.asarray(tensor.array.take(flatten(position, tensor.shape).evaluate(grid), mode="clip"))
    assert isinstance(tensor, Movement)
    *alternatives, last = tensor.branches(position)
    values = _evaluate(last.source, last.position, grid)
    for guard, source, origin in alternatives:
        holds = np.all(np.broadcast_arrays(*(index.evaluate(grid) < 0 for index in guard)), axis=0)
        chosen = _evaluate(source, origin, grid)
        values = np.where(holds, chosen, values.astype(chosen.dtype) if not values.any() else values)
    return values


def _fits_float16(weights: Array, summed_axes: tuple[int, ...]) -> bool:
    """Each output's weights are judged alone: those of a head in small units would vanish among the others."""
    if weights.dtype == np.float16:
        return True
    with np.errstate(all="ignore"):
        error = np.square(weights.astype(np.float16) - weights).sum(summed_axes)
        return bool(np.all(np.isfinite(error) & (error <= ROUNDING_LIMIT**2 * np.square(weights).sum(summed_axes))))
