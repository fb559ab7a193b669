"""A small linear layer on the tensor cores, straight from memory: in float16, or in TF32 where that lacks range.

With few rows the time goes to latency, not arithmetic. So each group takes one block of the result, its warps divide
the sum between them, and each loads its weights into registers while the previous phase is still running.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.layer import DEPTH, ROWS, Layer, WarpLayout, warp_divisions
from kernels.compiler.codegen.nvidia.plan import COLD_INSTRUCTION, LATENCY, Plan, contention, transfer
from kernels.compiler.codegen.nvidia.staging import load_halves
from kernels.compiler.codegen.weights import pack
from kernels.compiler.codegen.writer import Footprint, Value, Writer, local
from kernels.compiler.fusion import Access
from kernels.compiler.index import Index, Position, Var, number, substitute
from kernels.target import Target, ceil_div, floor_power_of_two

HELD_FRAGMENTS = 32  # by a work item, at four registers each, or twice as many in float16

SETUP, BLOCK_OVERHEAD, MULTIPLYING_INSTRUCTION = -1650, 1270, 5.1  # the first is negative for the wait that it uses
CACHED_INPUT, WEIGHT_BYTE, PARTIAL_SUM = 0.042, 0.004, 0.054  # for each warp that loads or stores it


@dataclass(frozen=True)
class Blocking(WarpLayout):
    in_halves: bool

    @property
    def pitch(self) -> int:
        """Of a row of partial sums in local memory; the padding spreads a warp's stores over all banks."""
        return self.columns | 8

    def steps(self, depth: int) -> tuple[int, int]:
        """A warp's share of the depth: how many passes, of how many fragments each."""
        steps = ceil_div(depth, DEPTH * self.splits)
        passes = ceil_div(steps, HELD_FRAGMENTS * (1 + self.in_halves) // (self.column_fragments + self.row_fragments))
        return passes, ceil_div(steps, passes)


@cache
def plans(layer: Layer, target: Target) -> list[Plan]:
    choices = itertools.product(warp_divisions(target), [1, 2], range(1, 7))
    blockings = (Blocking(*warps, rows, columns, layer.in_halves) for warps, rows, columns in choices)
    return [
        Plan(DirectProduct, blocking, blocking.blocks(layer), *_cost(blocking, layer, target))
        for blocking in blockings
        if blocking.splits * min(blocking.rows, layer.rows) * blocking.pitch * 4 <= target.local_bytes
    ]


def _cost(blocking: Blocking, layer: Layer, target: Target) -> tuple[float, float]:
    rows, (passes, steps) = min(blocking.rows, layer.rows), blocking.steps(layer.depth)
    inputs, weight_bytes = rows * layer.depth, 2 * DEPTH * passes * steps * blocking.splits * blocking.columns
    loading = CACHED_INPUT * inputs * blocking.column_warps + WEIGHT_BYTE * weight_bytes * blocking.row_warps
    loading += contention(4 * inputs + weight_bytes, target)
    per_step = (blocking.row_fragments + 1) * (3 + blocking.column_fragments * (1 if layer.in_halves else 3))
    loop = max(
        loading + passes * (LATENCY + MULTIPLYING_INSTRUCTION * steps * per_step), transfer(weight_bytes, target)
    )
    finishing = ceil_div(rows * blocking.columns, target.group_size) * (layer.operations + blocking.splits + 6)
    adding_up = PARTIAL_SUM * blocking.splits * rows * blocking.columns
    return SETUP + COLD_INSTRUCTION * (steps * per_step + finishing), loop + adding_up + BLOCK_OVERHEAD


class DirectProduct:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, blocking: Blocking) -> None:
        self.nest, self.writer, self.target, self.blocking = nest, writer, target, blocking
        self.rows = nest.all_rows
        self.row_block = Var("row_block", ceil_div(self.rows, blocking.rows))
        self.column_block = Var("column_block", ceil_div(nest.columns, blocking.columns))
        self.split, self.row_warp = Var("split", blocking.splits), Var("row_warp", blocking.row_warps)
        self.column_warp = Var("column_warp", blocking.column_warps)
        self.quad, self.member = Var("quad", 8), Var("member", 4)  # a warp is eight quads of four work items
        self.row_fragment, self.half = Var("row_fragment", blocking.row_fragments), Var("half", 2)
        self.column_fragment = Var("column_fragment", blocking.column_fragments)
        passes, steps = blocking.steps(nest.depth)
        self.pass_, self.step = Var("pass", passes), Var("step", steps)
        self.block_rows = min(blocking.rows, self.rows)

        lane = Var("lane", 4, is_lane=True)
        summed = [self.pass_, self.step, self.split, self.member, lane]
        rows = [self.row_block, self.row_warp, self.row_fragment, self.half, self.quad]
        columns = [self.column_block, self.column_warp, self.column_fragment, self.quad]
        inputs, weights = (
            nest.as_matrix(operand, DEPTH * passes * steps * blocking.splits) for operand in nest.operands
        )
        self.inputs = Access(inputs, (number(rows).at_most(self.rows - 1), Index(), number(summed)))
        read = Access(weights, (Index(), number(columns).at_most(nest.columns - 1), number(summed)))
        order = [*columns[:2], self.split, self.pass_, self.step, *columns[2:], self.member, lane]
        self.weights = pack(read, order, summed, writer.memory, target, always_halve=blocking.in_halves)

    def write(self) -> Footprint:
        self.writer.line("const int me = LOCAL_ID;")
        self.writer.declare_digits([self.split, self.row_warp, self.column_warp, self.quad, self.member], "me")
        self.writer.declare_digits([self.column_block, self.row_block], "round_number")
        self._multiply()
        self._share_partial_sums()
        self._finish()
        blocks = self.column_block.size * self.row_block.size
        return Footprint(blocks, self.split.size * self.block_rows * self.blocking.pitch * 4)

    def _fragments(self) -> Iterator[tuple[int, int]]:
        return itertools.product(range(self.row_fragment.size), range(self.column_fragment.size))

    def _multiply(self) -> None:
        writer = self.writer
        writer.line(f"float {', '.join(f'sum{i}_{j}[4] = {{0}}' for i, j in self._fragments())};")
        for _, _, position in self._results():
            writer.load_early(position, (), constants=True)
        if self.pass_.size == 1:
            self._multiply_pass()
        else:
            writer.line("#pragma unroll 1")
            with writer.block(f"for (int pass = 0; pass < {self.pass_.size}; pass++)"):
                self._multiply_pass()

    def _multiply_pass(self) -> None:
        writer, is_read_once = self.writer, self.row_block.size == self.row_warp.size == 1

        def load(access: Access, values: dict[Var, int]) -> list[str]:
            position = substitute(access.position, values)
            if self.blocking.in_halves:
                return load_halves(writer, access.tensor, position, access is self.weights and is_read_once)
            return [writer.component(writer.value(access.tensor, position), lane).text for lane in range(4)]

        steps, columns = range(self.step.size), range(self.column_fragment.size)
        weights = {(s, j): load(self.weights, {self.step: s, self.column_fragment: j}) for s in steps for j in columns}
        writer.line("AWAIT_INPUTS();" if self.pass_.size == 1 else "if (pass == 0) AWAIT_INPUTS();")
        halves = range(2 if self.rows > ROWS // 2 else 1)
        inputs = {
            (s, i): [load(self.inputs, {self.step: s, self.row_fragment: i, self.half: half}) for half in halves]
            for s, i in itertools.product(steps, range(self.row_fragment.size))
        }
        if self.pass_.size == 1:
            for _, _, position in self._results():
                writer.load_early(position, (), constants=False)
        for s, (i, j) in itertools.product(steps, self._fragments()):
            upper, lower = inputs[s, i][0], inputs[s, i][-1]
            if self.blocking.in_halves:
                listed = ", ".join([upper[0], lower[0], upper[1], lower[1]])
                writer.line(f"{{ const uint a[] = {{{listed}}}; MMA_F16(sum{i}_{j}, a, {', '.join(weights[s, j])}); }}")
                continue
            for k in (0, 2):
                bits = [writer.dialect.float_bits(weight, 1) for weight in weights[s, j][k : k + 2]]
                factors = [upper[k], lower[k], upper[k + 1], lower[k + 1], *bits]
                writer.line(f"MMA_TF32(sum{i}_{j}, {', '.join(factors)});")

    def _share_partial_sums(self) -> None:
        writer, pitch = self.writer, self.blocking.pitch
        row = number([self.row_warp, self.row_fragment, self.half, self.quad])
        column = number([self.column_warp, self.column_fragment, self.member]) * 2
        address = (Index.of(self.split) * self.block_rows + row) * pitch + column
        for (i, j), half in itertools.product(self._fragments(), range(2)):
            values = {self.row_fragment: i, self.column_fragment: j, self.half: half}
            if (overhang := row.substitute(values) - self.block_rows).low < 0:
                with writer.only_if((overhang,) * (overhang.high >= 0)):
                    pair = writer.vector([Value(f"sum{i}_{j}[{2 * half + k}]") for k in range(2)])
                    writer.store(local(), address.substitute(values) + Index.of(Var("pair", 2, is_lane=True)), pair)
        writer.line("BARRIER();")

    def _results(self) -> Iterator[tuple[tuple[Index, ...], Index, Position]]:
        """For each result vector that a work item finishes: whether it exists, where its sums lie, and its position."""
        nest, blocking, size = self.nest, self.blocking, self.target.group_size
        count = self.block_rows * blocking.columns
        width = math.gcd(4, nest.columns, floor_power_of_two(2 * ceil_div(count, size) - 1))
        lane = Index.of(Var("lane", width, is_lane=True))
        for first in range(0, count // width, size):
            row, vector = divmod(Index.of(Var("me", size)) + first, blocking.columns // width)
            whole_row = Index.of(self.row_block) * blocking.rows + row
            column = Index.of(self.column_block) * blocking.columns + vector * width
            guard = tuple(
                i for i in (row - self.block_rows, whole_row - self.rows, column - nest.columns) if i.high >= 0
            )
            position = nest.position(whole_row.at_most(self.rows - 1), column.at_most(nest.columns - width) + lane)
            yield guard, row * blocking.pitch + vector * width + lane, position

    def _finish(self) -> None:
        writer, stride = self.writer, self.block_rows * self.blocking.pitch
        for guard, address, position in self._results():
            with writer.only_if(guard):
                parts = [writer.load(local(), address + split * stride) for split in range(self.split.size)]
                writer.finish(position, writer.let(Value(" + ".join(part.text for part in parts), parts[0].width)))
