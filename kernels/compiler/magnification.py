"""Finds the float32 tensors whose smallest values may matter, since a later step could scale them far up.

Float16 loses up to 3e-8 of each value. That is nothing beside a bias or an ordinary neighbour, but it would be all
there is of a tiny row that is then normalised.
"""

from collections.abc import Iterator

import numpy as np

from kernels.compiler.graph import Constant, Elementwise, Input, Movement, Softmax, Tensor, is_constant

HARMLESS_FACTOR = 1e4
# For each function's last argument.
LEAST_HARMLESS = {"divide": 1 / HARMLESS_FACTOR, "log": 1 / HARMLESS_FACTOR, "rsqrt": 1 / HARMLESS_FACTOR**2}


def magnified(order: list[Tensor]) -> set[Tensor]:
    """Of tensors that are listed sources first. One that only has a bias added to it is safe, whatever follows."""
    found: set[Tensor] = set()
    for x in reversed(order):
        found.update(x.sources if x in found and not _adds_bias(x) else _scaled_up(x))
    return found


def _scaled_up(x: Tensor) -> Iterator[Tensor]:
    if not isinstance(x, Elementwise) or isinstance(x, Softmax):
        return
    if x.function == "multiply":
        yield from (a for a, b in (x.sources, x.sources[::-1]) if _largest(b) > HARMLESS_FACTOR)
    elif x.function in LEAST_HARMLESS and _least(x.sources[-1]) < LEAST_HARMLESS[x.function]:
        yield from x.sources


def _least(x: Tensor) -> float:
    """How near to zero it can come, if that is plain. What an epsilon is added to is taken not to be negative."""
    if isinstance(x, Constant):
        return float(np.abs(x.array).min(initial=np.inf))
    if isinstance(x, Movement):
        return min(map(_least, x.sources), default=0.0)
    if isinstance(x, Elementwise) and x.function == "sqrt":
        return float(np.sqrt(_least(x.sources[0])))
    return max(map(_least, filter(is_constant, x.sources)), default=0.0) if _is_sum(x) else 0.0


def _largest(x: Tensor) -> float:
    """Of a constant or an input. A computed factor counts as 0: the step that made it large is judged instead."""
    if isinstance(x, Constant):
        return float(np.abs(x.array).max(initial=0))
    if isinstance(x, Movement):
        return max(map(_largest, x.sources), default=0.0)
    return np.inf if isinstance(x, Input) else 0.0


def _is_sum(x: Tensor) -> bool:
    return isinstance(x, Elementwise) and x.function == "add"


def _adds_bias(x: Tensor) -> bool:
    return _is_sum(x) and any(_largest(term) * HARMLESS_FACTOR > 1 for term in x.sources if is_constant(term))
