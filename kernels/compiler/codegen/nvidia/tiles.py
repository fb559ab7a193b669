"""The tiles of a pipelined product: which ones fit a multiprocessor, and what each is expected to cost."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from kernels.compiler.codegen.nvidia.layer import DEPTH, ROWS, Layer, WarpLayout, warp_divisions
from kernels.compiler.codegen.nvidia.plan import (
    FINISHING_INSTRUCTION,
    INTERFERENCE,
    LATENCY,
    contention,
    storing,
    transfer,
)
from kernels.compiler.codegen.nvidia.staging import BANK_BYTES
from kernels.target import Target, ceil_div, floor_power_of_two

MOST_FRAGMENTS = 32  # of sums in a warp, at four registers each
MOST_STAGES = 8

# What it adds to a slice when each warp multiplies a fragment, or loads one from local memory.
PRODUCT, INPUT_FRAGMENT, WEIGHT_FRAGMENT = 5.4, 24, 12.3
MOVED_FRAGMENT = 4.6  # to the other set of registers, after a step with an odd number of slices
SETUP, BLOCK_OVERHEAD, STEP_OVERHEAD = 800, 170, 130
STEP_LATENCY, TWO_STAGES = 620, 240  # the first is shared among the stages that are under way
LATE_OPERANDS = 480  # when there are no registers to load early what finishing needs
PARTIAL_SUM_BYTE, FIRST_INPUT_BYTE, AWKWARD_INPUT_BYTE = 0.022, 0.0073, 0.003
# For each byte of inputs that passes through registers. A gather is cheaper where every offset is a constant.
CONVERTED_BYTE, UNROLLED_GATHERED_BYTE, GATHERED_BYTE = 0.005, 0.03, 0.07

Feed = Literal["copied", "converted", "gathered"]
"""How inputs reach a stage: as they lie, through registers, or one element at a time."""


@dataclass(frozen=True)
class Tile(WarpLayout):
    """The rows, columns and depth that a group multiplies in one step."""

    depth_fragments: int

    @property
    def is_small(self) -> bool:
        """Its sums leave registers free for what finishing them will need."""
        return self.row_fragments * self.column_fragments <= MOST_FRAGMENTS // 2

    @property
    def depth(self) -> int:
        return DEPTH * self.splits * self.depth_fragments

    @property
    def partial_sum_bytes(self) -> int:
        return 4 * self.rows * self.columns * self.splits if self.splits > 1 else 0

    def stage_bytes(self, rows: int) -> int:
        """Copies are slow unless a stage starts at the first bank."""
        return ceil_div(2 * (min(self.rows, rows) + self.columns) * self.depth, BANK_BYTES) * BANK_BYTES

    def overlaps_blocks(self, rows: int, target: Target) -> bool:
        """Whether the stages can hold the next block while this one's partial sums are added up."""
        return self.partial_sum_bytes + (3 if self.splits > 1 else 2) * self.stage_bytes(rows) <= target.local_bytes

    def joined(self, columns: int, stored_bytes: Sequence[int]) -> int:
        """A work item has two columns of each fragment. The weights are shuffled so that so many make one vector."""
        return math.gcd(4, 8 // max(stored_bytes, default=4), self.column_fragments, floor_power_of_two(columns // 2))


@cache
def costed_tiles(layer: Layer, feed: Feed, target: Target) -> list[tuple[Tile, int, float, float]]:
    """Each with the figures of its Plan."""
    choices = itertools.product(warp_divisions(target), range(1, 9), [1, 2, 3, 4, 6, 8], range(1, 9))
    tiles = (Tile(*warps, rows, columns, depth) for warps, rows, columns, depth in choices)
    return [
        (tile, tile.blocks(layer), *_cost(tile, layer, feed, target)) for tile in tiles if _suits(tile, layer, target)
    ]


def _suits(tile: Tile, layer: Layer, target: Target) -> bool:
    """It fits in registers and in local memory, and no smaller tile of its kind covers the same."""
    return (
        tile.row_fragments * tile.column_fragments <= MOST_FRAGMENTS
        and tile.rows - ROWS * tile.row_warps < layer.rows
        and (tile.columns < 2 * layer.columns or tile.column_fragments == 1)
        and tile.depth - DEPTH * tile.splits < layer.depth
        and max(tile.partial_sum_bytes, 2 * tile.stage_bytes(layer.rows)) <= target.local_bytes
    )


def _cost(tile: Tile, layer: Layer, feed: Feed, target: Target) -> tuple[float, float]:
    steps, rows = ceil_div(layer.depth, tile.depth), min(tile.rows, layer.rows)
    stages = min(target.local_bytes // tile.stage_bytes(layer.rows), MOST_STAGES)
    input_bytes, weight_bytes = 2 * rows * layer.depth, 2 * steps * tile.depth * tile.columns
    loop = steps * (_step_cost(tile) + STEP_OVERHEAD) + contention(input_bytes + weight_bytes, target)
    if steps * (blocks := ceil_div(tile.blocks(layer), target.groups)) > stages:
        loop += steps * (STEP_LATENCY / (stages - 1) + TWO_STAGES * (stages == 2))
    # Copies that need a guard, and rows of one sector.
    loop += AWKWARD_INPUT_BYTE * input_bytes * (bool(layer.depth % tile.depth) + 2 * (tile.depth == DEPTH))
    each = max(loop, transfer(input_bytes + weight_bytes, target)) + _finishing_cost(tile, layer) + BLOCK_OVERHEAD
    each += LATENCY * (blocks > 1 and not tile.overlaps_blocks(layer.rows, target))
    if feed != "copied":
        gathered = UNROLLED_GATHERED_BYTE if tile.rows >= target.group_size and steps == 1 else GATHERED_BYTE
        each += steps * LATENCY + input_bytes * (CONVERTED_BYTE if feed == "converted" else gathered)
        each += transfer(input_bytes, target)
    return SETUP + FIRST_INPUT_BYTE * 2 * rows * min(stages * tile.depth, layer.depth), each


def slice_cost(warps: WarpLayout) -> float:
    rows, columns = warps.row_fragments, warps.column_fragments
    return PRODUCT * rows * columns + INPUT_FRAGMENT * rows + WEIGHT_FRAGMENT * columns


def _step_cost(tile: Tile) -> float:
    moving = MOVED_FRAGMENT * (2 * tile.row_fragments + tile.column_fragments) * (tile.depth_fragments % 2)
    return tile.depth_fragments * slice_cost(tile) + moving


def _finishing_cost(tile: Tile, layer: Layer) -> float:
    joined, results = tile.joined(layer.columns, layer.stored_bytes), min(tile.rows, layer.rows) * tile.columns
    instructions = 4 * tile.row_fragments * tile.column_fragments / tile.splits * (layer.operations + 1 + 4 / joined)
    stores = sum(storing(results * size, 8 * joined * size) for size in layer.stored_bytes)
    adding_up = PARTIAL_SUM_BYTE * tile.partial_sum_bytes
    return (
        FINISHING_INSTRUCTION * instructions + INTERFERENCE * stores + adding_up + LATE_OPERANDS * (not tile.is_small)
    )
