"""The general form of a task, for any device: each work item keeps a tile of results in registers."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.tiling import WARP, ceil_div, choose_tiling
from kernels.compiler.codegen.weights import pack
from kernels.compiler.codegen.writer import Value, Writer, formula, literal, vector_type
from kernels.compiler.fusion import Access, accesses
from kernels.compiler.graph import Constant, Elementwise, Pad, Reduce
from kernels.compiler.index import Guard, Index, Position, Var, number, substitute
from kernels.target import Target

_REDUCTIONS = {"sum": ("add", 0), "product": ("multiply", 1), "max": ("max", -math.inf), "min": ("min", math.inf)}


class Footprint(NamedTuple):
    """A task's function does one of its rounds, with this much local memory."""

    rounds: int
    scratch_floats: int = 0


class Loops:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int) -> None:
        self.nest, self.writer, self.target, self.groups = nest, writer, target, groups
        self.tiling = tiling = choose_tiling(nest, target, groups)
        self.row, self.vector = Var("row", tiling.rows), Var("column", tiling.vectors)
        self.lane = Var("lane", tiling.lanes, is_lane=True)
        self.slots = target.group_size // tiling.splits
        self.blocks, self.position = self._cut_results()
        self.looped, self.unrolled, reduced = self._cut_reduction()
        self.operands = [Access(operand, self.position + reduced) for operand in nest.operands]
        if nest.has_weights:
            summed, within_tile = self.looped + self.unrolled, [self.vector, self.lane]
            # A CPU core streams through weights of its own, while neighbours on a GPU read neighbouring ones.
            together = self.unrolled if tiling.depth_lanes > 1 else []
            across = [loop for loop in summed if loop not in together]
            outer = self.blocks + summed if target.is_cpu else across + self.blocks + together
            self.operands[1] = pack(self.operands[1], outer + within_tile, summed, writer.memory, target)

    def write(self) -> Footprint:
        items = math.prod(block.size for block in self.blocks)
        return self._write_for_cpu(items) if self.target.is_cpu else self._write_for_gpu(items)

    def _cut_results(self) -> tuple[list[Var], Position]:
        """A last tile that would overhang moves back and repeats some results, so that nothing needs a mask."""
        nest, tiling = self.nest, self.tiling
        columns = ceil_div(nest.columns, tiling.lanes * tiling.vectors)
        panel, neighbour = Var("panel", columns // tiling.neighbours), Var("neighbour", tiling.neighbours)
        position, blocks = [Index()] * len(nest.shape), []
        for axis in nest.outer_axes:
            size, step = nest.shape[axis], tiling.rows if axis == nest.row_axis else 1
            blocks.append(Var(f"i{axis}", ceil_div(size, step)))
            position[axis] = (Index.of(blocks[-1]) * step).at_most(size - step)
        if nest.row_axis is not None:
            position[nest.row_axis] += Index.of(self.row)
        if nest.column_axis is not None:
            start = number([panel, neighbour, self.vector]) * tiling.lanes
            position[nest.column_axis] = start.at_most(nest.columns - tiling.lanes) + Index.of(self.lane)
        return [panel, *blocks, neighbour], tuple(position)

    def _cut_reduction(self) -> tuple[list[Var], list[Var], Position]:
        nest, depth_lanes = self.nest, self.tiling.depth_lanes
        loops = [Var(f"k{axis}", nest.extent[axis]) for axis in nest.reduced_axes]
        indices = dict(zip(nest.reduced_axes, map(Index.of, loops), strict=True))
        if depth_lanes > 1:
            loops[-1:] = [Var(loops[-1].name, loops[-1].size // depth_lanes), Var("depth", depth_lanes, is_lane=True)]
            indices[nest.reduced_axes[-1]] = number(loops[-2:])
        cut = len(loops) - self.tiling.unrolled_axes - (depth_lanes > 1)
        return loops[:cut], loops[cut:], tuple(indices.get(axis, Index()) for axis in range(len(nest.extent)))

    def _write_for_cpu(self, items: int) -> Footprint:
        """One item a round: around a loop over items, the activation's constants would take the sums' registers."""
        self.writer.declare_digits(self.blocks, "round_number")
        if self.target.resident and self.operands:  # another core may hold those lines
            for row, vector in itertools.product(range(self.row.size), range(self.vector.size)):
                values = {self.row: row, self.vector: vector, self.lane: 0}
                self.writer.prefetch_results(substitute(self.position, values))
        self._finish(self._reduce())
        return Footprint(items)

    def _write_for_gpu(self, items: int) -> Footprint:
        """Every work item reaches every barrier, even those that have no item in this round."""
        writer, splits = self.writer, self.tiling.splits
        per_round = min(self.slots, ceil_div(items, self.groups * WARP) * WARP) if self.target.resident else self.slots
        writer.line(f"const int slot = get_local_id(0) % {self.slots}, split = get_local_id(0) / {self.slots};")
        writer.line(f"const int item = min(round_number * {per_round} + slot, {items - 1});")
        writer.line(f"const bool busy = slot < {per_round} && round_number * {per_round} + slot < {items};")
        writer.declare_digits(self.blocks, "item")
        if self.target.resident:
            writer.load_early(self.position, [self.row], constants=True)
            if self.nest.has_weights and not self.looped:
                for values in self._steps():
                    self._factor(1, values)
            writer.line("AWAIT_INPUTS();")
        with writer.block("if (busy)"):
            totals = self._reduce()
            if splits == 1:
                self._finish(totals)
                return Footprint(ceil_div(items, per_round))
            for row, total in enumerate(totals):
                writer.line(f"{self._partial_sum(str(row), 'split').text} = {total.text};")
        writer.line("barrier(CLK_LOCAL_MEM_FENCE);")
        with writer.block(f"for (int row = split; row < {self.row.size} && busy; row += {splits})"):
            total = Value("total", self.lane.size)
            writer.line(f"{vector_type(total.width)} total = {self._partial_sum('row', '0').text};")
            with writer.block(f"for (int other = 1; other < {splits}; other++)"):
                self._accumulate(total, self._partial_sum("row", "other"))
            writer.finish(self.position, total)
        return Footprint(ceil_div(items, per_round), self.target.group_size * self.row.size * self.lane.size)

    def _partial_sum(self, row: str, split: str) -> Value:
        place = f"({row} * {self.tiling.splits} + {split}) * {self.slots} + slot"
        return Value(f"((local {vector_type(self.lane.size)} *)scratch)[{place}]", self.lane.size)

    def _steps(self) -> Iterator[dict[Var, int]]:
        """Values for the counters that are written out, in an order that keeps few loads live."""
        counters = [*self.unrolled[:-1], self.row, *self.unrolled[-1:], self.vector]
        for values in itertools.product(*(range(counter.size) for counter in counters)):
            yield dict(zip(counters, values, strict=True))

    def _reduce(self) -> list[Value]:
        root, writer, width = self.nest.task.root, self.writer, self.lane.size
        if not isinstance(root, Reduce):
            return []
        totals = [Value(f"total{i}", width) for i in range(self.row.size * self.vector.size)]
        start = literal(_REDUCTIONS[root.reduction][1]).text
        writer.line(f"{vector_type(width)} {', '.join(f'{total.text} = {start}' for total in totals)};")
        with ExitStack() as loops:
            self._open_loops(loops)
            if self.target.resident == "pocl" and self.nest.is_linear_layer:
                weights, position = self.operands[1]
                for values in (values for values in self._steps() if values[self.row] == 0):
                    writer.prefetch_beyond(weights, substitute(position, values | {self.lane: 0}))
            for values in self._steps():
                total = totals[values[self.row] * self.vector.size + values[self.vector]]
                factors = [self._factor(i, values) for i in range(len(self.operands))]
                if len(factors) == 2:
                    writer.line(f"{total.text} += {factors[0].text} * {factors[1].text};")
                else:
                    self._accumulate(total, factors[0])
        return totals

    def _factor(self, which: int, values: dict[Var, int]) -> Value:
        operand, position = self.operands[which]
        if which == 0 and self.tiling.depth_lanes > 1:
            others = {counter: value for counter, value in values.items() if not counter.is_lane}
            return self.writer.value(operand, substitute(position, others)).component(values[self.unrolled[-1]])
        return self.writer.value(operand, substitute(position, values))

    def _accumulate(self, total: Value, term: Value) -> None:
        root = self.nest.task.root
        assert isinstance(root, Reduce)
        self.writer.line(f"{total.text} = {formula(_REDUCTIONS[root.reduction][0], total, term).text};")

    def _open_loops(self, loops: ExitStack) -> None:
        writer, splits = self.writer, self.tiling.splits
        if splits > 1:
            steps = math.prod(loop.size for loop in self.looped)
            writer.line("#pragma unroll 4")
            loops.enter_context(writer.block(f"for (int k = split; k < {steps}; k += {splits})"))
            writer.declare_digits(self.looped, "k")
            return
        defined, padding = set(self.blocks), self._zero_padding() if self.target.is_cpu else ()
        for loop in self.looped:
            if self.target.is_cpu:
                writer.line("#pragma unroll 1")
            loops.enter_context(writer.block(f"for (int {loop.name} = 0; {loop.name} < {loop.size}; {loop.name}++)"))
            defined.add(loop)
            if guard := tuple(index for index in padding if loop in index.variables and index.variables <= defined):
                loops.enter_context(writer.only_if(guard))

    def _zero_padding(self) -> Guard:
        """Where this fails, a convolution reads only zeros: such rows of its window are skipped whole."""
        if len(self.operands) == 2:
            for tensor, position in accesses(*self.operands[0], self.writer.memory.regions, through_branches=False):
                if isinstance(tensor, Elementwise):  # which may turn a zero into something else
                    break
                if isinstance(tensor, Pad) and isinstance(fill := tensor.sources[1], Constant) and fill.array == 0:
                    return tensor.branches(position)[0].guard
        return ()

    def _finish(self, totals: list[Value]) -> None:
        """As a loop: on a CPU, writing it out would multiply the time to compile and gain nothing."""
        writer, width = self.writer, self.lane.size
        if totals:
            writer.line(f"const {vector_type(width)} totals[] = {{{', '.join(total.text for total in totals)}}};")
        with ExitStack() as loops:
            for loop in (self.vector, self.row) if totals else (self.row, self.vector):
                writer.line("#pragma unroll 1" if self.target.is_cpu else "#pragma unroll")
                loops.enter_context(
                    writer.block(f"for (int {loop.name} = 0; {loop.name} < {loop.size}; {loop.name}++)")
                )
            writer.finish(self.position, Value(f"totals[row * {self.vector.size} + column]", width))
