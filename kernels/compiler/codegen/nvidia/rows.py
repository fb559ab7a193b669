"""A layer norm, a softmax or the like in one pass: part of a warp holds a row in registers while it is reduced."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernels.compiler.codegen.loops import REDUCTIONS
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.plan import SCHEDULERS, Plan, contention
from kernels.compiler.codegen.writer import Footprint, Value, Writer, literal
from kernels.compiler.fusion import LONGEST_ROW
from kernels.compiler.graph import Reduce, Tensor
from kernels.compiler.index import Guard, Index, Position, Var, unflatten
from kernels.target import WARP, Target, ceil_div

FEW_VALUES = 32  # for so many at a time, a work item also holds the constants that go with them
MOST_VALUES = 96

BLOCK_OVERHEAD, EXCHANGE, INSTRUCTION_BY_WARP = 510, 58, 0.34  # the last for each warp of a scheduler
ELEMENT, EARLY_CONSTANT, LATE_CONSTANT = 0.06, 10, 44  # the last two for each value of a work item


class Teams(NamedTuple):
    size: int
    """Work items that share a row."""
    at_once: int
    """Teams that work side by side in a group."""
    rows: int
    """That a team takes together, so that their latencies overlap."""


def _width(nest: Nest) -> int:
    return math.gcd(8, nest.widest_store, nest.depth)


class Rows:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, teams: Teams) -> None:
        self.nest, self.writer, self.teams = nest, writer, teams
        self.rows = nest.task.root.size
        self.blocks = ceil_div(self.rows, teams.at_once * teams.rows)
        self.blocks_each = ceil_div(self.blocks, groups)

    def write(self) -> Footprint:
        """A team beyond the last row repeats it, since a warp exchanges values only all together."""
        writer, (size, count, together), root = self.writer, self.teams, self.nest.task.root
        writer.line(f"const int member = LOCAL_ID % {size}, team = LOCAL_ID / {size};")
        counters = [Var(f"row{i}", self.rows) for i in range(together)]
        rows = [unflatten(Index.of(counter), root.shape) for counter in counters]
        for position, _ in list(self._vectors(rows[0]))[: FEW_VALUES // _width(self.nest)]:
            writer.load_early(position, counters, constants=True)
        writer.line("AWAIT_INPUTS();")
        end = f"min((round_number + 1) * {self.blocks_each}, {self.blocks})"
        writer.line(writer.dialect.unroll(1))
        with writer.block(
            f"for (int block = round_number * {self.blocks_each}; block < {end} && team < {count}; block++)"
        ):
            for i, counter in enumerate(counters):
                writer.line(
                    f"const int {counter.name} = min((block * {together} + {i}) * {count} + team, {self.rows - 1});"
                )
            totals: list[dict[Tensor, Value]] = [{} for _ in rows]
            for reduction in (x for x in self.nest.task.computes if isinstance(x, Reduce)):
                parts = []
                for row, known in zip(rows, totals, strict=True):
                    writer.totals = known
                    parts.append(self._own_part(reduction, row))
                for known, total in zip(totals, self._share(reduction, parts), strict=True):
                    known[reduction] = total
            for row, known in zip(rows, totals, strict=True):
                writer.totals = known
                self._finish(row)
        return Footprint(ceil_div(self.blocks, self.blocks_each))

    def _finish(self, row: Position) -> None:
        """A vector beyond the row repeats its last."""
        writer, total = self.writer, self.writer.totals[self.nest.task.root]
        positions = [position for position, _ in self._vectors(row)]
        for i, position in enumerate(positions):
            for ahead in positions[i : i + FEW_VALUES // _width(self.nest)]:  # a load that follows a store waits for it
                writer.load_early(ahead, (), constants=True)
            writer.finish(position, total)
        writer.finish(row, total)

    def _vectors(self, row: Position) -> Iterator[tuple[Position, Guard]]:
        """The position of each vector that a work item holds, and whether it lies within the row."""
        length, size = self.nest.depth, self.teams.size
        width = _width(self.nest)
        lane = Index.of(Var("lane", width, is_lane=True))
        for first in range(0, length // width, size):
            vector = Index.of(Var("member", size)) + first
            beyond = vector - length // width
            yield (*row, vector.at_most(length // width - 1) * width + lane), (beyond,) * (beyond.high >= 0)

    def _own_part(self, reduction: Reduce, row: Position) -> Value:
        writer, start, terms = self.writer, literal(REDUCTIONS[reduction.reduction][1]), []
        for position, guard in self._vectors(row):
            term = writer.value(reduction.sources[0], position)
            choice = f"{writer.condition(guard)} ? {term.text} : {writer.widened(start, term.width)}"
            terms.append(writer.let(Value(choice, term.width)) if guard else term)
        vector = self._combine(reduction, terms)
        return self._combine(reduction, [writer.component(vector, lane) for lane in range(_width(self.nest))])

    def _share(self, reduction: Reduce, parts: list[Value]) -> list[Value]:
        """Each row's total, from the parts of all in the team."""
        for bit in range(self.teams.size.bit_length() - 1):
            others = [self.writer.let(Value(f"exchange({part.text}, {1 << bit})")) for part in parts]
            parts = [self._combine(reduction, pair) for pair in zip(parts, others, strict=True)]
        return parts

    def _combine(self, reduction: Reduce, values: Sequence[Value]) -> Value:
        if not (middle := len(values) // 2):
            return values[0]
        halves = (self._combine(reduction, half) for half in (values[:middle], values[middle:]))
        return self.writer.let(self.writer.formula(REDUCTIONS[reduction.reduction][0], *halves))


def plans(nest: Nest, target: Target) -> Iterator[Plan]:
    for size, warps, rows in itertools.product((1, 2, 4, 8, 16, 32), (1, 2, 4, 8), (1, 2, 3, 4)):
        values = rows * ceil_div(nest.depth, size)
        if values <= (LONGEST_ROW // WARP if (size, rows) == (WARP, 1) else MOST_VALUES):
            teams = Teams(size, warps * WARP // size, rows)
            yield Plan(Rows, teams, ceil_div(nest.task.root.size, teams.at_once * rows), *_cost(teams, nest, target))


def _cost(teams: Teams, nest: Nest, target: Target) -> tuple[float, float]:
    elements, values = teams.at_once * teams.rows * nest.depth, ceil_div(nest.depth, teams.size)
    warps = ceil_div(teams.at_once * teams.size, SCHEDULERS * WARP)
    row = INSTRUCTION_BY_WARP * warps * values * (nest.operations + 2) + LATE_CONSTANT * max(values - FEW_VALUES, 0)
    moving = ELEMENT * elements * max(2 / teams.size, 1) + contention(4 * elements, target)
    each = teams.rows * row + EXCHANGE * teams.size.bit_length() * (1 + teams.rows) / 2 + moving + BLOCK_OVERHEAD
    return EARLY_CONSTANT * values, each
