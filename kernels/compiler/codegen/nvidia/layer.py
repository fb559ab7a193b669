"""What the two forms of a linear layer are planned from."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.weights import Packed, packed_by
from kernels.compiler.fusion import Access
from kernels.compiler.index import Index, Var
from kernels.target import WARP, Target, ceil_div

ROWS, COLUMNS, DEPTH = 16, 8, 16  # of the fragments that the tensor cores multiply


class Layer(NamedTuple):
    rows: int
    depth: int
    columns: int
    operations: int
    stored_bytes: tuple[int, ...]
    in_halves: bool
    """Its inputs may be rounded to float16, and its weights fit it."""


@dataclass(frozen=True)
class WarpLayout:
    """How a group's warps divide a block of results and its sums, and how many fragments each warp holds."""

    row_warps: int
    column_warps: int
    splits: int
    row_fragments: int
    column_fragments: int

    @property
    def rows(self) -> int:
        return ROWS * self.row_warps * self.row_fragments

    @property
    def columns(self) -> int:
        return COLUMNS * self.column_warps * self.column_fragments

    def blocks(self, layer: Layer) -> int:
        return ceil_div(layer.rows, self.rows) * ceil_div(layer.columns, self.columns)


def warp_divisions(target: Target) -> list[tuple[int, int, int]]:
    """Each way to divide a group's warps among rows, columns and splits."""
    warps, pairs = target.group_size // WARP, itertools.product([1, 2, 4, 8], repeat=2)
    return [(rows, columns, warps // (rows * columns)) for rows, columns in pairs if rows * columns <= warps]


def weight_matrix(nest: Nest) -> tuple[Packed, Var]:
    """A layer's weights by column and depth, and the depth's counter."""
    column, depth = Var("column", nest.columns), Var("depth", nest.depth)
    weights = Access(nest.as_matrix(nest.operands[1], depth.size), (Index(), Index.of(column), Index.of(depth)))
    return packed_by(weights, [column, depth]), depth


def describe(nest: Nest) -> Layer:
    weights, depth = weight_matrix(nest)
    in_halves = nest.task.takes_halves and weights.fits_float16([depth])
    return Layer(nest.all_rows, nest.depth, nest.columns, nest.operations, tuple(nest.stored_bytes), in_halves)
