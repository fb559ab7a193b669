"""How a GPU's work items divide a task: by rules of thumb, and then as tuning chose."""

import math

from kernels.compiler.codegen.loops import Tiling
from kernels.compiler.codegen.nest import Nest
from kernels.target import UNTUNED, WARP, Choice, Target, ceil_div, floor_power_of_two, largest_divisor

MAX_SPLITS = 64
MAX_ROWS = 4
HELD_WEIGHTS = 56  # by a work item, in registers
FEW_RESULTS_EACH = 16  # up to here a GPU waits for its loads, so each work item should start them all at once
MAX_WRITTEN_PRODUCTS = 256  # beyond this, a kernel takes long to compile and spills its registers


def gpu_tiling(nest: Nest, target: Target, work_items: int, widest: int, choice: Choice) -> Tiling:
    """Any choice gives a tiling that works. `work_items` is how many fill the task's share of the device."""
    each = ceil_div(nest.task.root.size, work_items)
    is_window = nest.ends_in_window and not nest.shares_input
    whole_window = is_window and 0 < nest.depth <= HELD_WEIGHTS and each <= FEW_RESULTS_EACH
    lanes = choice.lanes or _lanes(nest, target, each, widest, whole_window)
    lanes = min(lanes, widest, floor_power_of_two(nest.columns))
    vectors = min(choice.vectors or 1, nest.columns // lanes)
    columns = ceil_div(nest.columns, lanes * vectors)
    depth_lanes = 4 if nest.shares_input and nest.depth > 1 and nest.reduced_sizes[-1] % 4 == 0 else 1
    most_splits = min(choice.group_size or target.group_size, floor_power_of_two(nest.depth // depth_lanes // 2))
    if choice.shuffle:
        most_splits = min(most_splits, target.subgroup_size)

    if is_window:
        rows = min(floor_power_of_two(2 * ceil_div(each, lanes) - 1), MAX_ROWS)
    else:
        rows = min(
            floor_power_of_two(each * min(most_splits, MAX_SPLITS) // lanes), MAX_ROWS if nest.shares_input else 1
        )
    rows = min(choice.rows or rows, nest.rows)
    blocks = nest.task.root.size // nest.rows // nest.columns * ceil_div(nest.rows, rows) * columns
    splits = 1 if is_window else min(floor_power_of_two(work_items // blocks), MAX_SPLITS)
    splits = min(choice.splits or splits, most_splits)
    if splits > 1 and not choice.shuffle:
        local_bytes = target.local_bytes if choice == UNTUNED else max(target.local_bytes, target.max_local_bytes)
        room = local_bytes // (4 * lanes * vectors * (choice.group_size or target.group_size))
        rows, splits = (min(rows, room), splits) if room else (rows, 1)

    sizes = [*nest.reduced_sizes[:-1], *(size // depth_lanes for size in nest.reduced_sizes[-1:])]
    if choice.unroll:
        affordable = MAX_WRITTEN_PRODUCTS // (rows * vectors * depth_lanes)
        axes, steps = _unrolled(sizes, max(min(choice.unroll, affordable, math.prod(sizes) // splits), 1))
    else:
        axes, steps = (len(sizes) if whole_window else int(is_window)) * (splits == 1), 1
    if choice.shuffle:  # the work items of a subgroup then take equally many steps
        splits = math.gcd(splits, math.prod(sizes[: len(sizes) - axes]) // steps)
    most_neighbours = choice.neighbours or (WARP // lanes if is_window else columns)
    neighbours = largest_divisor(columns, min(most_neighbours, columns))
    return Tiling(lanes, rows, vectors, neighbours, axes, depth_lanes, splits, steps)


def _lanes(nest: Nest, target: Target, each: int, widest: int, whole_window: bool) -> int:
    if not nest.operands:  # a wider vector keeps more bytes in flight
        return max(target.lanes, math.gcd(widest, nest.columns, floor_power_of_two(each)))
    if whole_window:
        return min(target.lanes, floor_power_of_two(2 * each - 1), floor_power_of_two(HELD_WEIGHTS // nest.depth))
    return target.lanes


def _unrolled(sizes: list[int], most: int) -> tuple[int, int]:
    """How many of the last axes fit within so many steps, and how many steps of the next."""
    for axes, size in enumerate(reversed(sizes)):
        if size > most:
            return axes, largest_divisor(size, most)
        most //= size
    return len(sizes), 1
