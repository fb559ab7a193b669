"""Chooses each task's form, and shares the groups out among a phase's tasks so that all end together."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kernels.compiler.codegen.gpu import GpuLoops
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia import (
    attention,
    depthwise,
    direct_product,
    expanded_depthwise,
    maps,
    rows,
    tiled_product,
)
from kernels.compiler.codegen.nvidia.layer import describe
from kernels.compiler.codegen.nvidia.plan import LATENCY, Plan
from kernels.compiler.codegen.writer import Writer
from kernels.compiler.graph import Attention, NormalisedProduct
from kernels.target import Target, ceil_div

TILE_OVERHEAD = 1500  # cycles, mostly to publish its results
GENERAL_STEPS, GENERAL_CYCLES = 8, 200  # the general loops take about so long for so many steps of each work item


class Assignment(NamedTuple):
    writer: Writer
    nest: Nest
    plan: Plan
    groups: int
    cycles: float


def plans(nest: Nest, writer: Writer, target: Target) -> list[Plan]:
    if isinstance(nest.task.root, Attention):
        return list(attention.plans(nest, target))
    if isinstance(nest.task.root, NormalisedProduct):
        return tiled_product.plans(nest, describe(nest), writer, target)
    if nest.expansion:
        return list(expanded_depthwise.plans(nest, target))
    if nest.task.keeps_rows:
        return list(rows.plans(nest, target))
    if not nest.operands:
        return list(maps.plans(nest, target))
    if nest.is_linear_layer and target.tensor_cores:
        layer = describe(nest)
        return tiled_product.plans(nest, layer, writer, target) + direct_product.plans(layer, target)
    return list(depthwise.plans(nest, target)) or [_general_plan(nest, target)]


def _general_plan(nest: Nest, target: Target) -> Plan:
    blocks = ceil_div(nest.task.root.size * max(nest.depth + nest.operations, 1), GENERAL_STEPS * target.group_size)
    return Plan(lambda *arguments: GpuLoops(*arguments[:-1]), None, blocks, 2 * LATENCY, GENERAL_CYCLES)


def assign(tasks: Sequence[tuple[Nest, Writer]], target: Target) -> list[Assignment]:
    """In the order of their tiles, which groups take in turn. Every limit on the length of a tile is tried."""
    options = [_by_groups(nest, writer, target) for nest, writer in tasks]
    limits = sorted({option.cycles for each in options for option in each})
    return min((_within(options, limit) for limit in limits), key=lambda assignments: _span(assignments, target))


def _by_groups(nest: Nest, writer: Writer, target: Target) -> list[Assignment]:
    """The best plan for one group, for two, and so on."""
    found = plans(nest, writer, target)
    blocks, setup, each = np.array([(plan.blocks, plan.setup, plan.each) for plan in found]).T
    blocks_each = np.ceil(blocks / np.arange(1, target.groups + 1)[:, None])
    cycles = setup + blocks_each * each + TILE_OVERHEAD
    return [
        Assignment(writer, nest, found[i], int(np.ceil(blocks[i] / blocks_each[row, i])), cycles[row, i])
        for row, i in enumerate(cycles.argmin(axis=1))
    ]


def _within(options: list[list[Assignment]], limit: float) -> list[Assignment]:
    chosen = [next((option for option in each if option.cycles <= limit), each[-1]) for each in options]
    return sorted(chosen, key=lambda assignment: -assignment.cycles)


def _span(assignments: Iterable[Assignment], target: Target) -> float:
    tiles = [assignment.cycles for assignment in assignments for _ in range(assignment.groups)]
    return max(sum(tiles[group :: target.groups]) for group in range(target.groups))
