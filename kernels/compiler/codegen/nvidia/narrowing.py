"""Watches a float32 product that is multiplied in float16, for values beyond float16's range.

An overflow makes a sum infinite. Underflow moves each input by up to 2**-25, and so a sum by that times the length of
its weights: this matters once all of a warp's sums are that small, unless a larger bias hides it. Zero sums are exact,
since `Writer.rounded` keeps small inputs from vanishing.
"""

import numpy as np

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.layer import COLUMNS, weight_matrix
from kernels.compiler.fusion import Access
from kernels.compiler.graph import Array, Attention
from kernels.compiler.index import counters
from kernels.compiler.layers import with_constant

LEAST_NORMAL = float(np.finfo(np.float16).smallest_normal)
LEAST_STORED = 4 * float(np.finfo(np.float16).smallest_subnormal)  # results that are stored as halves must not vanish


def least_sum(nest: Nest, is_rounded: bool = False) -> float:
    """What the largest of a warp's sums must reach, unless it is zero. A warp holds neighbouring columns."""
    if not nest.has_weights:
        return LEAST_NORMAL if isinstance(nest.task.root, Attention) else 0.0
    weights, depth = weight_matrix(nest)
    summed = tuple(axis for axis, counter in enumerate(weights.counters) if counter == depth)
    lengths = np.sqrt(np.square(weights.array, dtype=np.float64).sum(summed)).reshape(-1)
    longest, least_stored = _by_fragment(lengths), LEAST_STORED * (is_rounded or 2 in nest.stored_bytes)
    least = np.maximum(LEAST_NORMAL * longest, least_stored)
    is_hidden = (longest == 0) | (_by_fragment(np.abs(_bias(nest))) >= least)
    return 0.0 if is_hidden.all() else float(least[longest > 0].min())


def _by_fragment(columns: Array) -> Array:
    """The largest in each fragment's columns."""
    return np.maximum.reduceat(columns, range(0, columns.size, COLUMNS))


def _bias(nest: Nest) -> Array:
    """What is added to each column's sums before anything else reads them."""
    root, none = nest.task.root, np.zeros(nest.columns)
    readers = [x for x in nest.touched if root in x.sources]
    if nest.stores_root or len(readers) != 1 or nest.column_axis is None:
        return none
    at = counters(root.shape)
    added = with_constant(Access(readers[0], at), "add", list(at[nest.column_axis].variables))
    return added[1] if added else none
