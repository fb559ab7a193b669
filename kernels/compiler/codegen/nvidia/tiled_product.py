"""A linear layer on the tensor cores in float16, fed through a pipeline of stages in local memory.

A group works through its blocks of results, and each block through the depth, one stage a step. Copies run several
steps ahead, even into the next block, and the first weights are fetched while the previous phase is still running.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.layer import COLUMNS, DEPTH, ROWS, Layer
from kernels.compiler.codegen.nvidia.plan import Plan
from kernels.compiler.codegen.nvidia.row_scales import RowScales, scale_bytes, scaling_cycles
from kernels.compiler.codegen.nvidia.staging import Block, is_copied, stage, weight_block
from kernels.compiler.codegen.nvidia.tiles import MOST_STAGES, Feed, Tile, costed_tiles
from kernels.compiler.codegen.weights import Packed
from kernels.compiler.codegen.writer import Footprint, Value, Writer, local
from kernels.compiler.fusion import Access
from kernels.compiler.graph import NormalisedProduct, Tensor
from kernels.compiler.index import Index, Position, Var, number, unflatten
from kernels.target import WARP, Target, ceil_div

EARLY_VALUES = 32  # results whose other operands are loaded ahead of time


class TiledProduct:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, tile: Tile) -> None:
        target = _room_for_stages(nest, target)
        self.nest, self.writer, self.target, self.tile = nest, writer, target, tile
        self.row_blocks, self.column_blocks = ceil_div(nest.all_rows, tile.rows), ceil_div(nest.columns, tile.columns)
        self.blocks, self.steps = self.row_blocks * self.column_blocks, ceil_div(nest.depth, tile.depth)
        self.overlaps_blocks = tile.overlaps_blocks(nest.all_rows, target)
        self.blocks_each = ceil_div(self.blocks, groups) if self.overlaps_blocks else 1
        self.held_rows = min(tile.rows, nest.all_rows)
        self.stage_halves = tile.stage_bytes(nest.all_rows) // 2
        # The partial sums take the stages' place, unless those already hold the next block.
        room = target.local_bytes - tile.partial_sum_bytes * (self.blocks_each > 1)
        self.stages = min(room // tile.stage_bytes(nest.all_rows), self.blocks_each * self.steps, MOST_STAGES)
        self.refills = self.stages < self.blocks_each * self.steps
        self.ahead = self.stages - self.refills
        self.partial_sums = local("float32", 2 * self.stages * self.stage_halves * (self.blocks_each > 1))

        self.split, self.row_warp = Var("split", tile.splits), Var("row_warp", tile.row_warps)
        self.column_warp = Var("column_warp", tile.column_warps)
        self.quad, self.member = Var("quad", 8), Var("member", 4)  # a warp is eight quads of four work items
        self.joined = tile.joined(nest.columns, nest.stored_bytes)
        self.paired = math.gcd(2, tile.column_fragments)  # fragments of weights that one instruction loads
        self.early_vectors = EARLY_VALUES // (2 * self.joined)
        self.inputs, weights = (nest.as_matrix(operand, self.steps * tile.depth) for operand in nest.operands)
        self.weights, self.results = self._pack(weights), list(self._results())
        self.local_bytes = max(2 * self.stages * self.stage_halves, self.partial_sums.start + tile.partial_sum_bytes)
        self.row_scales = None
        if isinstance(root := nest.task.root, NormalisedProduct):
            staged = self._blocks_of(Index(), Index.of(Var("reading", self.stages)))[0]
            self.row_scales = RowScales(root, writer, target, staged, self.local_bytes)
            self.local_bytes += scale_bytes(target)

    def write(self) -> Footprint:
        writer, tile = self.writer, self.tile
        writer.line(f"const int me = LOCAL_ID, first_block = round_number * {self.blocks_each};")
        count = (
            f"min({self.blocks_each}, {self.blocks} - first_block)"
            if self.blocks % self.blocks_each
            else self.blocks_each
        )
        writer.line(f"const int blocks = {count}, steps = blocks * {self.steps};")
        writer.declare_digits([self.split, self.row_warp, self.column_warp, self.quad, self.member], "me")
        writer.line(f"uint a[2][{tile.row_fragments}][4], b[2][{tile.column_fragments // self.paired}][4];")
        if loads_early := self.blocks_each == 1 and tile.is_small:
            writer.line("const int block = first_block;")
            self._load_early(constants=True)
        self._fill_pipeline(loads_early)
        if loads_early:
            self._compute_block()
        else:
            writer.line(writer.dialect.unroll(1))
            with writer.block("for (int block = first_block; block < first_block + blocks; block++)"):
                self._compute_block()
        return Footprint(ceil_div(self.blocks, self.blocks_each), self.local_bytes)

    def _row(self, row_block: Index, row: Index) -> Index:
        """A last block that would overhang moves back and repeats some results, so that nothing needs a mask."""
        return (row_block * self.tile.rows).at_most(self.nest.all_rows - self.held_rows) + row

    def _column(self, column_block: Index, vector: Index) -> Index:
        """The first of a vector's columns."""
        columns, width = self.nest.columns, 2 * self.joined
        if columns < self.tile.columns:
            return (vector * width).at_most(columns - width)
        return (column_block * self.tile.columns).at_most(columns - self.tile.columns) + vector * width

    def _pack(self, weights: Tensor) -> Packed:
        """Each stage in one run, as the 8x8 matrices that each warp loads, in their order."""
        tile = self.tile
        block, step = Var("column_block", self.column_blocks), Var("step", self.steps)
        vector, fragment = Var("vector", tile.column_fragments // self.joined), Var("fragment", self.joined)
        pair, slice_, half, element = Var("pair", 2), Var("slice", tile.depth_fragments), Var("half", 2), Var("k", 8)
        column = self._column(Index.of(block), number([self.column_warp, vector, self.member])) + number(
            [fragment, pair]
        )
        depth = number([step, self.split, slice_, half, element])
        order = [block, step, self.split, self.column_warp, slice_, vector, fragment, half, self.member, pair, element]
        packed = Packed(Access(weights, (Index(), column, depth)), order)
        self.writer.memory.constant(packed, np.float16)
        return packed

    def _blocks_of(self, step: Index, buffer: Index) -> tuple[Block, Block]:
        """The inputs and the weights of a step, which is counted through all blocks."""
        tile, start = self.tile, buffer * self.stage_halves
        column_block, row_block, depth = unflatten(step, [self.column_blocks, self.row_blocks, self.steps])

        def input_at(row: Index, element: Index) -> Position:
            return self._row(row_block, row), Index(), depth * tile.depth + element

        count, halves = tile.depth * tile.columns, local("float16")
        weights = weight_block(self.weights, column_block * self.steps + depth, count, halves, start)
        return (
            Block(
                self.inputs,
                input_at,
                self.held_rows,
                tile.depth,
                halves,
                start + count,
                tile.depth,
                _is_gathered(self.nest),
                is_swizzled=True,
            ),
            weights._replace(is_streamed=self.row_blocks <= 2),
        )

    def _coming(self, offset: str) -> Index:
        """The step at this offset from the group's first."""
        self.writer.line(f"const int coming = first_block * {self.steps} + {offset};")
        return Index.of(Var("coming", self.blocks * self.steps))

    def _fill_pipeline(self, loads_early: bool) -> None:
        writer, buffer = self.writer, Var("buffer", self.ahead)
        with writer.loop(buffer, unroll=1), writer.block("if (buffer < steps)"):
            stage(writer, self._blocks_of(self._coming("buffer"), Index.of(buffer))[1], self.target.group_size)
        writer.line("AWAIT_INPUTS();")
        with writer.loop(buffer, unroll=1):
            with writer.block("if (buffer < steps)"):
                stage(writer, self._blocks_of(self._coming("buffer"), Index.of(buffer))[0], self.target.group_size)
            writer.line("END_BATCH();")
        if loads_early:
            self._load_early(constants=False)
        writer.line(f"AWAIT_BATCHES({self.ahead - 1}); BARRIER();")
        writer.line(f"int done = 0, reading = 0, filling = {self.stages - 1};")
        self._load_fragments(0, 0)

    def _load_early(self, constants: bool, first: int = 0) -> None:
        """Starts the loads that some of the results need to be finished, so that their latency is hidden."""
        for *_, position in self.results[first : first + self.early_vectors]:
            self.writer.load_early(position, (), constants)

    def _compute_block(self) -> None:
        writer, tile = self.writer, self.tile
        for constants in (True, False) if tile.is_small else ():
            self._load_early(constants)
        writer.line(f"float sums[{tile.row_fragments}][{tile.column_fragments}][4] = {{0}};")
        if self.row_scales:
            self.row_scales.start()
        with writer.loop(Var("step", self.steps), unroll=1):
            self._multiply_step()
        if self.row_scales:
            row_block = Index.of(Var("block", self.blocks)) % self.row_blocks
            self.row_scales.share(lambda row, depth: (self._row(row_block, row), Index(), depth))
        if tile.splits > 1:
            self._share_partial_sums()
        for i, (vector, row, position) in enumerate(self.results):
            for constants in (True, False) if i % (self.early_vectors // 2) == 0 else ():
                self._load_early(constants, first=i)
            sums = self._sums(vector.constant) if tile.splits == 1 else self._added_up(vector)
            writer.finish(position, self.row_scales.applied(sums, row) if self.row_scales else sums)
        if not self.overlaps_blocks:
            writer.line("BARRIER();")  # the next round starts by filling the stages

    def _multiply_step(self) -> None:
        """Fragments are loaded one slice ahead, so the barrier comes before the last slice, with work in hand."""
        writer, slices, has_one_step = self.writer, self.tile.depth_fragments, self.blocks_each * self.steps == 1
        if self.refills:
            blocks = self._blocks_of(self._coming(f"done + {self.ahead}"), Index.of(Var("filling", self.stages)))
        for slice_ in range(slices):
            if self.refills:
                for block in blocks:
                    stage(writer, block, self.target.group_size, slice_, slices, f"done + {self.ahead} < steps")
            if self.row_scales:
                self.row_scales.add_up(slice_, slices)
            if slice_ + 1 < slices:
                self._load_fragments(slice_ + 1, (slice_ + 1) % 2)
            elif not has_one_step:
                writer.line(f"END_BATCH(); AWAIT_BATCHES({self.ahead - 1}); BARRIER();")
                writer.line(f"done++, filling = reading, reading = reading == {self.stages - 1} ? 0 : reading + 1;")
                self._load_fragments(0, slices % 2)
            for i, j in itertools.product(range(self.tile.row_fragments), range(self.tile.column_fragments)):
                weights, first = f"b[{slice_ % 2}][{j // self.paired}]", j % self.paired * 2
                writer.line(
                    f"MMA_F16(sums[{i}][{j}], a[{slice_ % 2}][{i}], {weights}[{first}], {weights}[{first + 1}]);"
                )
        if slices % 2 and not has_one_step:
            for name, count in ("a", self.tile.row_fragments), ("b", self.tile.column_fragments // self.paired):
                for i, k in itertools.product(range(count), range(4 if name == "a" else 2 * self.paired)):
                    writer.line(f"{name}[0][{i}][{k}] = {name}[1][{i}][{k}];")

    def _load_fragments(self, slice_: int, side: int) -> None:
        writer, tile, halves = self.writer, self.tile, local("float16")
        start = Index.of(Var("reading", self.stages)) * self.stage_halves
        lane = Index.of(Var("me", self.target.group_size)) % WARP
        inputs = self._blocks_of(Index(), Index.of(Var("reading", self.stages)))[0]
        vector = (Index.of(self.split) * tile.depth_fragments + slice_) * 2 + lane // ROWS
        for i in range(tile.row_fragments):
            row = ((Index.of(self.row_warp) * tile.row_fragments + i) * ROWS + lane % ROWS).at_most(self.held_rows - 1)
            writer.line(
                f"LOAD_4_MATRICES(a[{side}][{i}], {writer.pointer(halves, inputs.place(writer, row, vector))});"
            )
        first = (number([self.split, self.column_warp]) * tile.depth_fragments + slice_) * tile.column_fragments
        for j in range(tile.column_fragments // self.paired):
            address = start + (first + j * self.paired) * DEPTH * COLUMNS + lane % (16 * self.paired) * 8
            writer.line(f"LOAD_{2 * self.paired}_MATRICES(b[{side}][{j}], {writer.pointer(halves, address)});")

    def _vector_counts(self) -> list[int]:
        """A work item's vectors of sums: by row fragment, upper or lower half, and column."""
        return [self.tile.row_fragments, 2, self.tile.column_fragments // self.joined]

    def _sums(self, vector: int) -> Value:
        i, half, j = np.unravel_index(vector, self._vector_counts())
        places = itertools.product(range(self.joined), range(2))
        return self.writer.vector([Value(f"sums[{i}][{j * self.joined + f}][{2 * half + k}]") for f, k in places])

    def _results(self) -> Iterator[tuple[Index, Index, Position]]:
        """The number, row in the block and position of each vector that a work item finishes. Splits take turns."""
        counts, lane = self._vector_counts(), Index.of(Var("lane", 2 * self.joined, is_lane=True))
        column_block, row_block = divmod(Index.of(Var("block", self.blocks)), self.row_blocks)
        for first in range(0, math.prod(counts), self.split.size):
            vector = (Index.of(self.split) + first).at_most(math.prod(counts) - 1)
            i, half, j = unflatten(vector, counts)
            row = (Index.of(self.row_warp) * counts[0] + i) * ROWS + half * 8 + Index.of(self.quad)
            column = self._column(
                column_block, (Index.of(self.column_warp) * counts[2] + j) * 4 + Index.of(self.member)
            )
            row = row.at_most(self.held_rows - 1)
            yield vector, row, self.nest.position(self._row(row_block, row), column + lane)

    def _partial_sum(self, vector: Index, split: Index) -> Index:
        width, seats = 2 * self.joined, self.target.group_size // self.split.size
        seat = number([self.row_warp, self.column_warp, self.quad, self.member])
        return ((vector * self.split.size + split) * seats + seat) * width + Index.of(Var("lane", width, is_lane=True))

    def _share_partial_sums(self) -> None:
        self.writer.line("BARRIER();")
        for vector in range(math.prod(self._vector_counts())):
            place = self._partial_sum(Index(vector), Index.of(self.split))
            self.writer.store(self.partial_sums, place, self._sums(vector))
        self.writer.line("BARRIER();")

    def _added_up(self, vector: Index) -> Value:
        places = (self._partial_sum(vector, Index(split)) for split in range(self.split.size))
        parts = [self.writer.load(self.partial_sums, place).text for place in places]
        return self.writer.let(Value(" + ".join(parts), 2 * self.joined))


def _room_for_stages(nest: Nest, target: Target) -> Target:
    taken = scale_bytes(target) if isinstance(nest.task.root, NormalisedProduct) else 0
    return dataclasses.replace(target, local_bytes=target.local_bytes - taken)


def _is_gathered(nest: Nest) -> bool:
    return nest.depth_stride != 1 or nest.reduced_sizes[-1] < 4


def plans(nest: Nest, layer: Layer, writer: Writer, target: Target) -> list[Plan]:
    if layer.columns < 2 or not layer.in_halves:
        return []
    depth = ceil_div(layer.depth, DEPTH) * DEPTH
    inputs = nest.as_matrix(nest.operands[0], depth)
    whole = Block(inputs, lambda row, k: (row, Index(), k), layer.rows, depth, local("float16"), Index(), 0)
    feed: Feed = "copied" if is_copied(writer, whole) else "gathered" if _is_gathered(nest) else "converted"
    found = [Plan(TiledProduct, *costed) for costed in costed_tiles(layer, feed, _room_for_stages(nest, target))]
    if not isinstance(nest.task.root, NormalisedProduct):
        return found
    return [
        plan._replace(each=plan.each + scaling_cycles(plan.shape.rows, layer.depth, target))
        for plan in found
        if plan.shape.rows <= target.group_size
    ]
