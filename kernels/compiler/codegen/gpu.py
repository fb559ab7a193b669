"""Any task on any GPU: a block of results for each work item, and long reductions split within a group."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from kernels.compiler.codegen.gpu_tiling import gpu_tiling
from kernels.compiler.codegen.loops import Loops
from kernels.compiler.codegen.matrices import CooperativeProduct
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.writer import Footprint, Value, Writer, local
from kernels.compiler.index import Index, Var, number
from kernels.target import UNTUNED, WARP, Choice, Target, ceil_div

IMAGE_SPACES = ("constants", "arena")


def gpu_form(
    nest: Nest, writer: Writer, target: Target, groups: int, choice: Choice
) -> "GpuLoops | CooperativeProduct":
    if not choice.matrices:
        return GpuLoops(nest, writer, target, groups, choice)
    if (product := CooperativeProduct(nest, writer, target, groups, choice)).prepare():
        return product
    return GpuLoops(nest, writer, target, groups, Choice(group_size=choice.group_size))


class GpuLoops(Loops):
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, choice: Choice = UNTUNED) -> None:
        tiling = gpu_tiling(nest, target, groups * target.group_size, writer.dialect.widest, choice)
        self.choice, self.group_size = choice, choice.group_size or target.group_size
        self.shuffles = choice.shuffle and tiling.splits > 1
        writer.image_spaces = IMAGE_SPACES[: choice.images]
        super().__init__(nest, writer, target, tiling)
        self.split, self.seat = Var("split", tiling.splits), Var("seat", self.group_size // tiling.splits)
        self.per_round = self.seat.size
        if target.schedule == "resident":  # a small task is spread over all groups, a few warps in each
            self.per_round = min(self.per_round, ceil_div(self.block_count, groups * WARP) * WARP)

    def write(self) -> Footprint:
        """Every work item reaches every barrier and shuffle, even those that have no block in this round."""
        writer, rounds = self.writer, ceil_div(self.block_count, self.per_round)
        self._find_block()
        if self.target.schedule == "resident":
            writer.load_early(self.position, [self.row], constants=True)
            if self.nest.has_weights and not self.looped:
                for values in self.steps():
                    self.factor(1, values)
            writer.line("AWAIT_INPUTS();")
        if self.shuffles:
            self._add_up_by_shuffles(self.reduce())
        elif self.split.size > 1:
            self._add_up_in_local_memory()
            return Footprint(rounds, self.group_size * self.row.size * self.vector.size * self.lane.size * 4)
        else:
            with writer.block("if (busy)"):
                self.finish(self.reduce(), unroll=0)
        return Footprint(rounds)

    def weight_order(self) -> Sequence[Var]:
        """Neighbouring work items read neighbouring weights."""
        if self.shuffles:
            return self.blocks + self.looped + self.unrolled
        together = self.unrolled[-1:] if self.tiling.depth_lanes > 1 and not self.choice.interleave else []
        return [loop for loop in self.looped + self.unrolled if loop not in together] + self.blocks + together

    def open_loops(self, loops: ExitStack) -> None:
        writer, splits = self.writer, self.tiling.splits
        if splits == 1:
            for loop in self.looped:
                loops.enter_context(writer.loop(loop, unroll=1 if self.choice.unroll else None))
            return
        steps = math.prod(loop.size for loop in self.looped)
        writer.line(writer.dialect.unroll(1 if self.choice.unroll else 4))
        if steps % splits or self.target.schedule == "resident":
            loops.enter_context(writer.block(f"for (int k = split; k < {steps}; k += {splits})"))
        else:  # a count that is the same for all lets the driver unroll it
            loops.enter_context(writer.loop(Var("turn", steps // splits), unroll=None))
            writer.line(f"const int k = turn * {splits} + split;")
        writer.declare_digits(self.looped, "k")

    def write_steps(self, totals: list[Value]) -> None:
        """Only values that the graph itself keeps in float16 are known to fit it."""
        writer, dialect, operands = self.writer, self.writer.dialect, self.nest.operands
        if not (self.choice.half and len(operands) == 2 and all(x.dtype == np.float16 for x in operands)):
            super().write_steps(totals)
            return
        width = self.lane.size
        sums: dict[Value, str] = {}
        for values in self.steps():
            total = totals[values[self.row] * self.vector.size + values[self.vector]]
            factors = (writer.widened(self.factor(which, values), width) for which in range(2))
            product = " * ".join(dialect.converted(factor, width, "half") for factor in factors)
            if total in sums:
                writer.line(f"{sums[total]} += {product};")
            else:
                sums[total] = f"half_{total.text}"
                writer.line(f"{dialect.vector_type(width, 'half')} {sums[total]} = {product};")
        for total, name in sums.items():
            writer.line(f"{total.text} += {dialect.converted(name, width, 'float')};")

    def _find_block(self) -> None:
        writer, seats, splits, per_round = self.writer, self.seat.size, self.split.size, self.per_round
        if self.shuffles:
            writer.line(f"const int seat = LOCAL_ID / {splits}, split = LOCAL_ID % {splits};")
        else:
            writer.line(f"const int seat = LOCAL_ID % {seats}, split = LOCAL_ID / {seats};")
        writer.line(f"const int block = min(round_number * {per_round} + seat, {self.block_count - 1});")
        writer.line(f"const bool busy = seat < {per_round} && round_number * {per_round} + seat < {self.block_count};")
        writer.declare_digits(self.blocks, "block")

    def _add_up_by_shuffles(self, totals: list[Value]) -> None:
        for bit in range(self.split.size.bit_length() - 1):
            for total in totals:
                other = Value(f"SHUFFLE_XOR({total.text}, {1 << bit})", total.width)
                self.accumulate(total, other)
        with self.writer.block("if (busy && split == 0)"):
            self.finish(totals, unroll=0)

    def _add_up_in_local_memory(self) -> None:
        """A launch's barrier is not the task's own: see launches.c."""
        writer, staged, vectors = self.writer, self.target.schedule == "launches", self.vector.size
        with writer.block("if (busy && stage == 0)" if staged else "if (busy)"):
            for index, total in enumerate(self.reduce()):
                which = {self.row: index // vectors, self.vector: index % vectors}
                writer.store(local(), self._partial_sum(self.split).substitute(which), total)
        if not staged:
            writer.line("BARRIER();")
        other, active = Var("other", self.split.size), "busy && stage == 1" if staged else "busy"
        with writer.block(f"for (int sum = split; sum < {self.row.size * vectors} && {active}; sum += {other.size})"):
            writer.declare_digits([self.row, self.vector], "sum")
            first = writer.load(local(), self._partial_sum(other).substitute({other: 0}))
            total = writer.variable("total", first, self.lane.size)
            with writer.block(f"for (int other = 1; other < {other.size}; other++)"):
                self.accumulate(total, writer.load(local(), self._partial_sum(other)))
            writer.finish(self.position, total)

    def _partial_sum(self, split: Var) -> Index:
        return number([self.row, self.vector, split, self.seat, self.lane])
