"""A depthwise convolution whose patch is not copied but computed, by the pointwise layer that comes before it.

A group stages that layer's narrow inputs and its weights, and multiplies them into the patch on the tensor cores. While
it slides the window over the patch, the next block's are on their way.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia import depthwise
from kernels.compiler.codegen.nvidia.depthwise import Depthwise, Patch
from kernels.compiler.codegen.nvidia.layer import COLUMNS, DEPTH, ROWS, WarpLayout
from kernels.compiler.codegen.nvidia.narrowing import least_sum
from kernels.compiler.codegen.nvidia.plan import FINISHING_INSTRUCTION, Plan, contention, transfer
from kernels.compiler.codegen.nvidia.staging import BANK_BYTES, Block, stage, weight_block
from kernels.compiler.codegen.nvidia.tiles import slice_cost
from kernels.compiler.codegen.weights import Packed
from kernels.compiler.codegen.writer import ZERO, Footprint, Value, Writer, local
from kernels.compiler.depthwise import Window, as_window
from kernels.compiler.fusion import Access
from kernels.compiler.graph import Constant
from kernels.compiler.index import Guard, Index, Position, Var, number, within
from kernels.target import WARP, Target, ceil_div

MOST_FRAGMENTS = 16  # of sums in a warp
UNROLLED_SLICES = 8
SLICE_LATENCY, STRIP_OVERHEAD, BLOCK_OVERHEAD = 35, 400, 100


class Shape(NamedTuple):
    patch: Patch
    warps: WarpLayout


class Sizes(NamedTuple):
    """Of what a group holds for a patch."""

    height: int
    width: int
    """These two count the pixels that are computed: those that the patch reads, moved to lie within the picture."""
    depth: int
    starts: list[int]
    """The bytes at which the patch, the layer's weights and its inputs start, and at which those end."""


def _sizes(window: Window, patch: Patch, depth: int) -> Sizes:
    *_, picture_height, picture_width = window.padded.sources[0].shape
    height, width = min(window.span(0, patch.height), picture_height), min(window.span(1, patch.width), picture_width)
    depth = ceil_div(depth, DEPTH) * DEPTH
    parts = [2 * depthwise.weight_bytes(window, patch), depthwise.line_bytes(window, patch)]
    parts += [2 * depth * patch.channels, ceil_div(2 * depth * height * width, BANK_BYTES) * BANK_BYTES]
    return Sizes(height, width, depth, list(itertools.accumulate(parts)))


class ExpandedDepthwise(Depthwise):
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, shape: Shape) -> None:
        super().__init__(nest, writer, target, groups, shape.patch)
        assert nest.expansion
        self.layer, self.warps, self.wide = nest.expansion, shape.warps, self.window.padded.sources[0]
        self.held = _sizes(self.window, self.patch, self.layer.depth)
        self.pixels = self.held.height * self.held.width
        self.row_warp, self.column_warp = (
            Var("row_warp", self.warps.row_warps),
            Var("column_warp", self.warps.column_warps),
        )
        self.quad, self.member = Var("quad", 8), Var("member", 4)  # a warp is eight quads of four work items
        self.slice, self.joined = Var("slice", self.held.depth // DEPTH), math.gcd(4, self.warps.column_fragments)
        self.vector = Var("vector", self.warps.column_fragments // self.joined)
        self.inputs, weights = (self.layer.as_matrix(operand, self.held.depth) for operand in self.layer.operands)
        # As the 8x8 matrices that each warp loads, shuffled so that a work item's columns are neighbours.
        fragment, pair, half, element = Var("fragment", self.joined), Var("pair", 2), Var("half", 2), Var("k", 8)
        column = self._corner()[0] + number([self.column_warp, self.vector, self.member, fragment, pair])
        order = [self.block[0], self.column_warp, self.slice, self.vector, fragment, half, self.member, pair, element]
        self.layer_weights = Packed(Access(weights, (Index(), column, number([self.slice, half, element]))), order)
        writer.memory.constant(self.layer_weights, np.float16)

    def write(self) -> Footprint:
        writer = self.writer
        writer.line(f"const int me = LOCAL_ID, first_block = round_number * {self.blocks_each};")
        writer.line(f"const int end_block = min(first_block + {self.blocks_each}, {self.blocks});")
        writer.declare_digits([self.row_warp, self.column_warp, self.quad, self.member], "me")
        least = self._least_sum()
        with writer.block(""):
            self._stage("first_block", Index(), before_inputs="AWAIT_INPUTS();")
        writer.line(writer.dialect.unroll(1))
        with writer.block("for (int block = first_block, side = 0; block < end_block; block++, side ^= 1)"):
            side = Index.of(Var("side", self.stages))
            self._declare_block("block")
            with writer.block(""):
                for channels in self._channels():
                    writer.load_operands(self.wide, self._position(Index(), channels), (), constants=True)
                writer.line("END_BATCH(); AWAIT_BATCHES(0); BARRIER();")
                self._clear_padding()
                self._expand(least)
            writer.line("BARRIER();")
            if self.stages > 1:
                with writer.block("if (block + 1 < end_block)"):
                    self._stage("block + 1", Index(1) - side)
            self._compute_block(side)
        return Footprint(ceil_div(self.blocks, self.blocks_each), self.held.starts[-1])

    def _weights_start(self, side: Index) -> Index:
        return side * depthwise.weight_bytes(self.window, self.patch)

    def _lines_start(self, side: Index) -> Index:
        return Index(self.held.starts[0])

    def _least_sum(self) -> Value | None:
        """From memory, so that layers of one shape still share their code."""
        if not self.layer.task.is_narrowed:
            return None
        region = self.writer.memory.constant(Constant([least_sum(self.layer, is_rounded=True)]))
        return self.writer.load(region, Index())

    def _declare_block(self, block: str) -> None:
        """Declares the block's digits, and the first pixel that it computes."""
        self.writer.declare_digits(self.block, f"({block})")
        for name, first, last in zip(("first_y", "first_x"), self._first_read(), self._furthest_corner(), strict=True):
            self.writer.line(f"const int {name} = min(max({self.writer.integer(first)}, 0), {last});")

    def _first_read(self) -> list[Index]:
        """The patch's first row and column in the picture, or before it."""
        corner, before = self._corner()[1:], self.window.padded.before[2:]
        return [at * stride - padding for at, stride, padding in zip(corner, self.window.strides, before, strict=True)]

    def _furthest_corner(self) -> tuple[int, int]:
        """The last row and column of the picture at which the computed pixels can start."""
        return self.wide.shape[2] - self.held.height, self.wide.shape[3] - self.held.width

    def _position(self, pixel: Index, channel: Index) -> Position:
        """In the picture, of a pixel that is computed and a channel of the patch."""
        (y, x), (last_y, last_x) = divmod(pixel, self.held.width), self._furthest_corner()
        first_y, first_x = Index.of(Var("first_y", last_y + 1)), Index.of(Var("first_x", last_x + 1))
        return Index(), self._corner()[0] + channel, first_y + y, first_x + x

    def _channels(self) -> list[Index]:
        """A work item's vectors."""
        channel = number([self.column_warp, self.vector, self.member, Var("lane", 2 * self.joined, is_lane=True)])
        return [channel.substitute({self.vector: i}) for i in range(self.vector.size)]

    def _input_block(self) -> Block:
        def position(pixel: Index, element: Index) -> Position:
            *_, y, x = self._position(pixel, Index())
            return y * self.wide.shape[3] + x, Index(), element

        depth, start = self.held.depth, Index(self.held.starts[2] // 2)
        is_gathered = self.layer.depth_stride != 1
        return Block(self.inputs, position, self.pixels, depth, local("float16"), start, depth, is_gathered, True)

    def _stage(self, block: str, side: Index, before_inputs: str = "") -> None:
        writer, size, count = self.writer, self.target.group_size, self.held.depth * self.patch.channels
        self._declare_block(block)
        start = Index(self.held.starts[1] // 2)
        weights = weight_block(self.layer_weights, Index.of(self.block[0]), count, local("float16"), start)
        stage(writer, weights._replace(is_streamed=self.blocks == self.block[0].size), size)
        stage(writer, self._weight_block(side), size)
        writer.line(before_inputs)
        stage(writer, self._input_block(), size)

    def _place(self, line: Index, column: Index, channel: Index) -> Index:
        pitch = depthwise.pitch(self.window, self.patch)
        return self._lines_start(Index()) // 2 + line * pitch + column * self.patch.channels + channel

    def _clear_padding(self) -> None:
        """Goes along each edge of the patch that can lie outside the picture."""
        spans = [self.window.span(0, self.patch.height), self.window.span(1, self.patch.width)]
        for axis, (first, size) in enumerate(zip(self._first_read(), self.wide.shape[2:], strict=True)):
            for start, stop in (0, min(-first.low, spans[axis])), (max(size - first.high, 0), spans[axis]):
                if start < stop:
                    across, along = Var("across", stop - start), Var("along", spans[1 - axis])
                    place = [Index.of(across) + start, Index.of(along)]
                    self._clear([across, along], place[:: -1 if axis else 1], within(first + place[0], 0, size))

    def _clear(self, counters: list[Var], place: list[Index], inside: Guard) -> None:
        writer, vector, lane = self.writer, Var("vector", self.patch.channels // 8), Var("lane", 8, is_lane=True)
        count = vector.size * math.prod(counter.size for counter in counters)
        writer.line(writer.dialect.unroll(1))
        with writer.block(f"for (int i = me; i < {count}; i += {self.target.group_size})"):
            writer.declare_digits([*counters, vector], "i")
            with writer.block(f"if (!({writer.condition(inside)}))"):
                writer.store(local("float16"), self._place(place[0], place[1], number([vector, lane])), ZERO)

    def _expand(self, least: Value | None) -> None:
        writer, warps = self.writer, self.warps
        strips = ceil_div(self.pixels, ROWS * warps.row_fragments)
        writer.line("WATCH_SUMS();" if least else "")
        writer.line(writer.dialect.unroll(1))
        own = writer.integer(Index.of(self.row_warp))
        with writer.block(f"for (int strip = {own}; strip < {strips}; strip += {warps.row_warps})"):
            first = Index.of(Var("strip", strips)) * warps.row_fragments * ROWS
            writer.line(f"float sums[{warps.row_fragments}][{warps.column_fragments}][4] = {{0}};")
            with writer.loop(self.slice, unroll=0 if self.slice.size <= UNROLLED_SLICES else 4):
                self._multiply_slice(first)
            for i, half in itertools.product(range(warps.row_fragments), range(2)):
                self._finish(first + Index.of(self.quad) + i * ROWS + half * 8, i, half)
        writer.line(f"JUDGE_SUMS({least.text});" if least else "")

    def _multiply_slice(self, first: Index) -> None:
        writer, warps, halves, inputs = self.writer, self.warps, local("float16"), self._input_block()
        lane, paired = Index.of(Var("me", self.target.group_size)) % WARP, math.gcd(2, warps.column_fragments)
        writer.line(f"uint a[{warps.row_fragments}][4], b[4];")
        for i in range(warps.row_fragments):
            pixel = (first + i * ROWS + lane % ROWS).at_most(self.pixels - 1)
            place = inputs.place(writer, pixel, Index.of(self.slice) * 2 + lane // ROWS)
            writer.line(f"LOAD_4_MATRICES(a[{i}], {writer.pointer(halves, place)});")
        for j in range(0, warps.column_fragments, paired):
            fragment = number([self.column_warp, self.slice]) * warps.column_fragments + j
            place = fragment * DEPTH * COLUMNS + lane % (16 * paired) * 8 + self.held.starts[1] // 2
            writer.line(f"LOAD_{2 * paired}_MATRICES(b, {writer.pointer(halves, place)});")
            for i, k in itertools.product(range(warps.row_fragments), range(paired)):
                writer.line(f"MMA_F16(sums[{i}][{j + k}], a[{i}], b[{2 * k}], b[{2 * k + 1}]);")

    def _finish(self, pixel: Index, row_fragment: int, half: int) -> None:
        """A pixel beyond the last repeats it, and one that the patch does not read is dropped."""
        writer, window, pixel = self.writer, self.window, pixel.at_most(self.pixels - 1)
        line, column = (
            at - first for at, first in zip(self._position(pixel, Index())[2:], self._first_read(), strict=True)
        )
        is_read = within(line, 0, window.span(0, self.patch.height)) + within(
            column, 0, window.span(1, self.patch.width)
        )
        guard = tuple(test for test in is_read if test.high >= 0)
        # One branch for all of a pixel's channels, so that their activations overlap.
        with writer.block(f"if ({writer.condition(guard)})"):
            for j, channels in enumerate(self._channels()):
                places = itertools.product(range(j * self.joined, (j + 1) * self.joined), range(2))
                sums = [Value(f"sums[{row_fragment}][{fragment}][{2 * half} + {k}]") for fragment, k in places]
                writer.take_total(self.layer.task, writer.vector(sums))
                value = writer.rounded(self.wide, self._position(pixel, channels), local("float16"))
                writer.store(local("float16"), self._place(line, column, channels), value)


def plans(nest: Nest, target: Target) -> Iterator[Plan]:
    window, layer = as_window(nest.task.root), nest.expansion
    assert window
    assert layer
    for patch, blocks in depthwise.patches(nest, window):
        held = _sizes(window, patch, layer.depth)
        pixels = held.height * held.width
        if held.starts[-1] <= target.local_bytes and (
            layouts := _layouts(pixels, patch.channels, held.depth, layer.operations, target.group_size // WARP)
        ):
            expanding, warps = min(layouts, key=lambda layout: layout[0])
            inputs, weights = 2 * pixels * held.depth, 2 * held.depth * patch.channels
            loading = transfer(inputs + weights, target)
            each = expanding + depthwise.sliding_cost(window, patch, nest) + contention(inputs + weights, target)
            setup = depthwise.SETUP + transfer(inputs, target)
            yield Plan(ExpandedDepthwise, Shape(patch, warps), blocks, setup, each + loading)


@cache
def _layouts(pixels: int, channels: int, depth: int, operations: int, warps: int) -> list[tuple[float, WarpLayout]]:
    """The ways to divide the layer among the warps, with their costs."""
    found = []
    for column_warps, rows in itertools.product((1, 2, 4, 8), (1, 2, 3, 4)):
        columns, left_over = divmod(channels, COLUMNS * column_warps)
        if not left_over and rows * columns <= MOST_FRAGMENTS:
            layout = WarpLayout(warps // column_warps, column_warps, 1, rows, columns)
            multiplying = depth // DEPTH * max(slice_cost(layout), SLICE_LATENCY)
            finishing = rows * (
                4 * columns * (operations + 1 + 2 / math.gcd(4, columns)) + depthwise.ADDRESS_INSTRUCTIONS
            )
            strip = multiplying + FINISHING_INSTRUCTION * finishing + STRIP_OVERHEAD
            found.append((ceil_div(pixels, layout.rows) * strip + BLOCK_OVERHEAD, layout))
    return found
