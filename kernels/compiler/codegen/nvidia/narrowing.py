"""Watches a float32 product that is multiplied in float16, for values beyond float16's range.

An overflow makes a sum infinite. Underflow moves each input by up to 2**-25, and so a sum by that times the length of
its weights: this matters once all of a warp's sums are that small. Zero sums are exact, since `Writer.rounded` keeps
small inputs from vanishing.
"""

import numpy as np

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.layer import COLUMNS, weight_matrix
from kernels.compiler.graph import Attention

LEAST_NORMAL = float(np.finfo(np.float16).smallest_normal)
LEAST_STORED = 4 * float(np.finfo(np.float16).smallest_subnormal)  # results that are stored as halves must not vanish


def least_sum(nest: Nest, is_rounded: bool = False) -> float:
    """What the largest of a warp's sums must reach, unless it is zero. A warp holds neighbouring columns."""
    if not nest.has_weights:
        return LEAST_NORMAL if isinstance(nest.task.root, Attention) else 0.0
    weights, depth = weight_matrix(nest)
    summed = tuple(axis for axis, counter in enumerate(weights.counters) if counter == depth)
    lengths = np.sqrt(np.square(weights.array, dtype=np.float64).sum(summed)).reshape(-1)
    longest = np.maximum.reduceat(lengths, range(0, lengths.size, COLUMNS))
    return max(
        LEAST_NORMAL * float(min(longest[longest > 0], default=0)),
        LEAST_STORED * (is_rounded or 2 in nest.stored_bytes),
    )
