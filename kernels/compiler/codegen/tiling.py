"""Chooses how a loop nest is cut into work items, from a model of the device's costs. Nothing is measured."""

import itertools
import math
from dataclasses import dataclass

from kernels.compiler.codegen.nest import Nest
from kernels.target import Target, floor_power_of_two

WARP = 32
MAX_SPLITS = 64
HELD_WEIGHTS = 56  # by a GPU work item, in registers
FEW_RESULTS_EACH = 16  # up to here a GPU waits for its loads, so each work item should start them all at once
SMALL_IMAGE = 128  # pixels; below this, CPU cores divide a layer by channels, and so each reads only its own weights


@dataclass(frozen=True)
class Tiling:
    """Each work item computes `rows` by `vectors` vectors of `lanes` results."""

    lanes: int
    rows: int = 1
    vectors: int = 1
    neighbours: int = 1
    """How many work items in a row step along the columns, before the other axes move."""
    unrolled_axes: int = 0
    """How many of the innermost reduced axes are written out in full."""
    depth_lanes: int = 1
    """The width at which the shared input is loaded along the innermost reduced axis."""
    splits: int = 1
    """How many work items share one reduction, and add up through local memory."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def choose_tiling(nest: Nest, target: Target, groups: int) -> Tiling:
    return _for_cpu(nest, target) if target.is_cpu else _for_gpu(nest, target, groups * target.group_size)


def _for_cpu(nest: Nest, target: Target) -> Tiling:
    lanes = min(target.lanes, floor_power_of_two(nest.columns))
    columns = ceil_div(nest.columns, lanes)
    if len(nest.operands) == nest.depth == 1:  # a copy, which a larger tile would only make slower to compile
        return Tiling(lanes, neighbours=columns)
    window = nest.reduced_sizes[-1] if nest.ends_in_window else 1

    def fits(shape: tuple[int, int]) -> bool:
        rows, vectors = shape
        weights = window * vectors if rows > 1 else 1
        return not nest.operands or rows * vectors + weights + window + 1 <= target.registers

    def cycles(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        inputs = (rows + window - 1) * (1 if nest.shares_input else vectors)
        loads, products = inputs + 1.5 * window * vectors, rows * vectors * window
        step = max(products, loads, 8 * window) + 0.1 * loads  # eight sums in flight hide the latency of one
        return ceil_div(nest.rows, rows) * ceil_div(columns, vectors) * (step * nest.depth / window + 40)

    shapes = itertools.product(range(1, min(nest.rows, 16) + 1), range(1, min(columns, 8) + 1))
    rows, vectors = min(filter(fits, shapes), key=cycles)
    by_channel = nest.has_weights and nest.task.root.size // nest.columns < SMALL_IMAGE
    return Tiling(lanes, rows, vectors, 1 if by_channel else ceil_div(columns, vectors), int(nest.ends_in_window))


def _for_gpu(nest: Nest, target: Target, work_items: int) -> Tiling:
    outputs = nest.task.root.size
    each = ceil_div(outputs, work_items)
    lanes = min(target.lanes, floor_power_of_two(nest.columns))
    if not nest.operands:  # a wider vector keeps more bytes in flight
        lanes = max(lanes, math.gcd(16, nest.columns, floor_power_of_two(each)))
    elif nest.ends_in_window and not nest.shares_input:
        whole_window = nest.depth <= HELD_WEIGHTS and each <= FEW_RESULTS_EACH
        if whole_window:
            lanes = min(lanes, floor_power_of_two(2 * each - 1), floor_power_of_two(HELD_WEIGHTS // nest.depth))
        rows = min(floor_power_of_two(2 * ceil_div(each, lanes) - 1), nest.rows, 4)
        columns = ceil_div(nest.columns, lanes)
        neighbours = max(n for n in range(1, WARP // lanes + 1) if columns % n == 0)
        return Tiling(lanes, rows, 1, neighbours, len(nest.reduced_axes) if whole_window else 1)

    depth_lanes = 4 if nest.shares_input and nest.depth > 1 and nest.reduced_sizes[-1] % 4 == 0 else 1
    most_splits = min(MAX_SPLITS, target.group_size, floor_power_of_two(nest.depth // depth_lanes // 2))
    rows = min(nest.rows, 4, floor_power_of_two(each * most_splits // lanes)) if nest.shares_input else 1
    items = math.prod([outputs // nest.rows // nest.columns, ceil_div(nest.rows, rows), ceil_div(nest.columns, lanes)])
    splits = min(most_splits, floor_power_of_two(work_items // items))
    if splits > 1:
        room = target.local_bytes // (4 * lanes * target.group_size)
        rows, splits = (min(rows, room), splits) if room else (rows, 1)
    return Tiling(lanes, rows, 1, ceil_div(nest.columns, lanes), 0, depth_lanes, splits)
