"""Lays a reduction's weights out in the order in which its loops read them, as float16 where they fit."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernels.compiler.fusion import Access
from kernels.compiler.graph import Array, Constant, Movement, Tensor, View
from kernels.compiler.index import Index, Position, Var, flatten
from kernels.compiler.memory import Memory
from kernels.target import Target

FEW_WEIGHTS = 8192  # halving fewer saves no time, and still costs accuracy
ROUNDING_LIMIT = 2**-11  # what float16 loses on numbers within its normal range


class Packed(Constant):
    """Weights with one axis for each counter. They are gathered only when asked for, to keep a large model small."""

    def __init__(self, weights: Access, counters: Sequence[Var]) -> None:
        Tensor.__init__(self, [counter.size for counter in counters], weights.tensor.dtype)
        self._weights, self.counters = weights, counters

    @property
    def array(self) -> Array:
        grid = dict(zip(self.counters, np.indices(self.shape, np.int32, sparse=True), strict=True))
        return np.broadcast_to(_evaluate(*self._weights, grid), self.shape)

    def fits_float16(self, summed: Collection[Var]) -> bool:
        """Each output's weights are judged alone: those of a head in small units would vanish among the others."""
        if self.dtype == np.float16 or (weights := self.array).dtype == np.float16:
            return True
        axes = tuple(axis for axis, counter in enumerate(self.counters) if counter in summed)
        with np.errstate(all="ignore"):
            error = np.square(weights.astype(np.float16) - weights).sum(axes)
            return bool(np.all(np.isfinite(error) & (error <= ROUNDING_LIMIT**2 * np.square(weights).sum(axes))))


def pack(
    weights: Access,
    loops: Sequence[Var],
    summed: Collection[Var],
    memory: Memory,
    target: Target,
    always_halve: bool = False,
) -> Access:
    """The same values from a new constant, as float16 if there are many and they fit."""
    packed = packed_by(weights, loops)
    halve = target.precision == "float16" and packed.size > FEW_WEIGHTS and packed.fits_float16(summed)
    memory.constant(packed, np.float16 if halve or always_halve else np.float32)
    return Access(packed, tuple(map(Index.of, packed.counters)))


def packed_by(weights: Access, loops: Sequence[Var]) -> Packed:
    """With one axis for each loop that the weights vary in."""
    while isinstance(weights.tensor, View):  # sheds the axes that the weights are only broadcast along
        weights = Access(*weights.tensor.branches(weights.position)[0][1:])
    return Packed(weights, [loop for loop in loops if any(loop in index.variables for index in weights.position)])


def _evaluate(tensor: Tensor, position: Position, grid: Mapping[Var, Array]) -> Array:
    if isinstance(tensor, Constant):
        return _take(tensor.array.reshape(-1), flatten(position, tensor.shape), grid)
    assert isinstance(tensor, Movement)
    *alternatives, last = tensor.branches(position)
    values = _evaluate(last.source, last.position, grid)
    for guard, source, origin in alternatives:
        holds = np.all(np.broadcast_arrays(*(index.evaluate(grid) < 0 for index in guard)), axis=0)
        chosen = _evaluate(source, origin, grid)
        values = np.where(holds, chosen, values.astype(chosen.dtype) if not values.any() else values)
    return values


def _take(values: Array, index: Index, grid: Mapping[Var, Array]) -> Array:
    """A view where the index is a plain weighted sum, as it is for large weights: that is many times as fast."""
    if index.terms.keys() <= grid.keys() and index.low >= 0 and index.high < values.size:
        strides = [index.terms.get(counter, 0) * values.strides[0] for counter in grid]
        return as_strided(values[index.constant :], [counter.size for counter in grid], strides, writeable=False)
    return np.asarray(values.take(index.evaluate(grid), mode="clip"))
