"""The general form of a task, for any device: each work item keeps a tile of results in registers."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.tiling import ceil_div, choose_tiling
from kernels.compiler.codegen.weights import pack
from kernels.compiler.codegen.writer import Value, Writer, formula, literal, vector_type
from kernels.compiler.fusion import Access, accesses
from kernels.compiler.graph import Constant, Pad, Reduce
from kernels.compiler.index import Guard, Index, Position, Var, number, substitute, unflatten
from kernels.target import Target

_REDUCTIONS = {"sum": ("add", 0), "product": ("multiply", 1), "max": ("max", -math.inf), "min": ("min", math.inf)}


class Footprint(NamedTuple):
    tiles: int
    scratch_floats: int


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
        writer, splits = self.writer, self.tiling.splits
        items = math.prod(block.size for block in self.blocks)
        step = min(self.slots, 32)
        per_tile = (
            ceil_div(items, self.groups * step) * step if self.target.is_cpu or self.target.resident else self.slots
        )
        writer.line(f"const int begin = tile * {per_tile}, end = min(begin + {per_tile}, {items});")
        if self.target.is_cpu:
            with writer.block("for (int item = begin; item < end; item++)"):
                self._locate(items)
                self._finish(self._reduce())
        else:
            writer.line(f"const int slot = get_local_id(0) % {self.slots}, split = get_local_id(0) / {self.slots};")
            with writer.block(
                "" if per_tile <= self.slots else f"for (int first = begin; first < end; first += {self.slots})"
            ):
                if per_tile <= self.slots:
                    writer.line("const int first = begin;")
                writer.line("const int item = min(first + slot, end - 1);")
                self._locate(items)
                self._write_shared_item()
        return Footprint(
            ceil_div(items, per_tile), self.target.group_size * self.row.size * self.lane.size * (splits > 1)
        )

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

    def _locate(self, items: int) -> None:
        self.writer.declare(self.blocks, unflatten(Index.of(Var("item", items)), [block.size for block in self.blocks]))

    def _write_shared_item(self) -> None:
        """The GPU's form. Every work item reaches every barrier, even those past the end of the tile."""
        writer, splits = self.writer, self.tiling.splits
        if self.target.resident:
            writer.load_early(self.position, [self.row], constants=True)
            if self.nest.has_weights and not self.looped:
                for values in self._steps():
                    writer.value(self.operands[1].tensor, substitute(self.operands[1].position, values))
            writer.line("if (first == begin) AWAIT_INPUTS();")
        with writer.block("if (first + slot < end)"):
            totals = self._reduce()
            if splits == 1:
                self._finish(totals)
                return
            kind = vector_type(self.lane.size)
            for row, total in enumerate(totals):
                writer.line(
                    f"((local {kind} *)scratch)[{row * self.target.group_size} + get_local_id(0)] = {total.text};"
                )
        writer.line("barrier(CLK_LOCAL_MEM_FENCE);")
        with writer.block(f"for (int row = split; row < {self.row.size} && first + slot < end; row += {splits})"):
            writer.line(f"const local {kind} *parts = (local {kind} *)scratch + row * {self.target.group_size} + slot;")
            total = Value("total", self.lane.size)
            writer.line(f"{kind} total = parts[0];")
            with writer.block(f"for (int part = 1; part < {splits}; part++)"):
                self._accumulate(total, Value(f"parts[part * {self.slots}]", self.lane.size))
            writer.finish(self.position, total)
        writer.line("barrier(CLK_LOCAL_MEM_FENCE);")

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
        assert isinstance(root := self.nest.task.root, Reduce)
        self.writer.line(f"{total.text} = {formula(_REDUCTIONS[root.reduction][0], total, term).text};")

    def _open_loops(self, loops: ExitStack) -> None:
        writer, splits = self.writer, self.tiling.splits
        if splits > 1:
            sizes = [loop.size for loop in self.looped]
            writer.line("#pragma unroll 4")
            loops.enter_context(writer.block(f"for (int k = split; k < {math.prod(sizes)}; k += {splits})"))
            writer.declare(self.looped, unflatten(Index.of(Var("k", math.prod(sizes))), sizes))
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
