"""A linear layer on a GPU's matrix units: each subgroup multiplies float16 matrices straight from memory.

It needs a dialect with the macros for the feature "matrices", and launches.c's two stages.
"""

import itertools
import math

import numpy as np

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.weights import pack
from kernels.compiler.codegen.writer import Footprint, Writer, local
from kernels.compiler.fusion import Access
from kernels.compiler.index import Index, Var, number
from kernels.compiler.memory import Region
from kernels.target import Choice, Target, ceil_div, floor_power_of_two, largest_divisor

ALIGNMENT = 8  # float16 values; each row of a matrix starts at a multiple of 16 bytes
LANES = 4
MAX_UNROLL = 16
USES_MATRICES = "STORE_MATRIX(sum"  # a source has this if any of its tasks suited the form


class CooperativeProduct:
    """A subgroup keeps `rows` by `vectors` matrices of sums, and `splits` subgroups share one reduction.

    The sums reach the work items through local memory, where those of the splits are added up.
    """

    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, choice: Choice) -> None:
        self.nest, self.writer, self.target, self.choice = nest, writer, target, choice
        self.subgroups = (choice.group_size or target.group_size) // target.subgroup_size
        self.subgroups_to_fill = groups * target.group_size // target.subgroup_size
        self.m, self.n, self.k = target.matrix_shape
        room = max(target.local_bytes, target.max_local_bytes) // (4 * self.m * self.n * max(self.subgroups, 1))
        self.row = Var("row", min(choice.rows or 2, nest.all_rows // self.m, floor_power_of_two(room), room))
        fitting = room // max(self.row.size, 1)
        self.vector = Var("vector", min(choice.vectors or 2, nest.columns // self.n, floor_power_of_two(fitting)))
        self.height, self.width = self.row.size * self.m, self.vector.size * self.n

    def prepare(self) -> bool:
        """Packs the weights. False if the task does not suit this form."""
        nest = self.nest
        if not (nest.is_linear_layer and self.subgroups and self.height and self.width) or nest.depth % self.k:
            return False
        self._cut()
        return self._find_input() and self._pack_weights()

    def write(self) -> Footprint:
        writer, splits, count = self.writer, self.split.size, number(self.blocks).high + 1
        seat = Var("seat", self.subgroups // splits)
        writer.line(f"const int seat = SUBGROUP_ID / {splits}, split = SUBGROUP_ID % {splits};")
        writer.line(f"const int block = min(round_number * {seat.size} + seat, {count - 1});")
        writer.declare_digits(self.blocks, "block")
        y, x, lane = Var("y", self.height), Var("x", self.width // LANES), Var("lane", LANES, is_lane=True)
        partial_sum = number([seat, self.split, y, x, lane])
        with writer.block("if (stage == 0)"):
            self._multiply()
            for row, vector in self._sums:
                start = partial_sum.substitute({y: row * self.m, x: vector * self.n // LANES, lane: 0})
                writer.line(f"STORE_MATRIX(sum{row}_{vector}, {writer.integer(start)}, {self.width});")
        size = self.target.subgroup_size
        each = f"int i = split * {size} + SUBGROUP_LANE; i < {y.size * x.size} && stage == 1; i += {splits * size}"
        with writer.block(f"for ({each})"):
            writer.declare_digits([y, x], "i")
            terms = [writer.load(local(), partial_sum.substitute({self.split: split})) for split in range(splits)]
            total = writer.let(terms[0]._replace(text=" + ".join(term.text for term in terms)))
            writer.finish(self.nest.position(self.top + Index.of(y), self.left + number([x, lane])), total)
        return Footprint(ceil_div(count, seat.size), self.subgroups * self.height * self.width * 4)

    @property
    def _sums(self) -> list[tuple[int, int]]:
        return list(itertools.product(range(self.row.size), range(self.vector.size)))

    def _cut(self) -> None:
        """A last block that would overhang moves back, and repeats some results."""
        nest, choice, steps = self.nest, self.choice, self.nest.depth // self.k
        columns, band = ceil_div(nest.columns, self.width), Var("band", ceil_div(nest.all_rows, self.height))
        neighbours = largest_divisor(columns, choice.neighbours or 1)
        strip, neighbour = Var("strip", columns // neighbours), Var("neighbour", neighbours)
        self.blocks = [strip, band, neighbour]
        self.top = (Index.of(band) * self.height).at_most(nest.all_rows - self.height)
        self.left = (number([strip, neighbour]) * self.width).at_most(nest.columns - self.width)
        splits = choice.splits or floor_power_of_two(min(self.subgroups_to_fill // (columns * band.size), steps // 4))
        self.split = Var("split", math.gcd(splits, self.subgroups, steps))
        steps //= self.split.size
        part = Var("part", largest_divisor(steps, min(choice.unroll or 2, MAX_UNROLL)))
        self.steps = Var("turn", steps // part.size), part
        self.depth = Var("depth", self.k, is_lane=True)
        self.reduced = [self.split, *self.steps, self.depth]

    def _find_input(self) -> bool:
        """Each of its matrices must lie in memory as float16, in aligned rows that are evenly spaced."""
        line = Var("line", self.m)
        at = self.nest.operand_position(self.top + number([self.row, line]), Index(), number(self.reduced))
        if not (found := self.writer.locate(self.nest.operands[0], at)):
            return False
        self.input, start, guard = found
        self.input_stride = start.terms.get(line, 0)
        self.input_start = start - Index.of(line) * self.input_stride
        is_even = self.input_stride > 0 and line not in self.input_start.variables
        return is_even and not guard and start.is_multiple_of(ALIGNMENT) and self.input.dtype == np.float16

    def _pack_weights(self) -> bool:
        nest, memory, column = self.nest, self.writer.memory, Var("column", self.n)
        strip, _, neighbour = self.blocks
        at = nest.operand_position(Index(), self.left + number([self.vector, column]), number(self.reduced))
        matrix = [self.depth, column] if self.choice.interleave else [column, self.depth]
        order = [strip, neighbour, self.split, *self.steps, self.vector, *matrix]
        packed, position = pack(Access(nest.operands[1], at), order, self.reduced, memory, self.target)
        self.weights = memory.regions[packed]
        self.weights_start = self.weights.address(position).substitute(dict.fromkeys(matrix, 0))
        return bool(self.weights.dtype == np.float16)

    def _multiply(self) -> None:
        """All loads of a turn come first, so that they are in flight together."""
        writer, (turn, part), (m, n, k) = self.writer, self.steps, self.target.matrix_shape
        for row, vector in self._sums:
            writer.line(f"SUM_MATRIX({m}, {n}) sum{row}_{vector} = SUM_MATRIX({m}, {n})(0.0f);")
        order, stride = ("ROWS", n) if self.choice.interleave else ("COLUMNS", k)
        with writer.loop(turn, unroll=1):
            for step in range(part.size):
                for row in range(self.row.size):
                    name, start = f"left{step}_{row}", self.input_start.substitute({part: step, self.row: row})
                    self._load(f"LEFT_MATRIX({m}, {k})", name, self.input, start, self.input_stride, "ROWS")
                for vector in range(self.vector.size):
                    start = self.weights_start.substitute({part: step, self.vector: vector})
                    self._load(f"RIGHT_MATRIX({k}, {n})", f"right{step}_{vector}", self.weights, start, stride, order)
            for step, (row, vector) in itertools.product(range(part.size), self._sums):
                total = f"sum{row}_{vector}"
                writer.line(f"{total} = MULTIPLY_ADD(left{step}_{row}, right{step}_{vector}, {total});")

    def _load(self, kind: str, name: str, region: Region, start: Index, stride: int, order: str) -> None:
        parameter, index = self.writer.address(region, start).region, self.writer.integer(start // ALIGNMENT)
        self.writer.line(f"{kind} {name};")
        place = f"{region.space}, {parameter}, {index}, {stride // ALIGNMENT}"
        self.writer.line(f"LOAD_MATRIX({name}, {place}, BY_{order});")
