"""A depthwise convolution from local memory: a group stages a patch of some channels, padding and all."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.plan import (
    INTERFERENCE,
    SCHEDULERS,
    SECTOR_BYTES,
    Plan,
    contention,
    storing,
    transfer,
)
from kernels.compiler.codegen.nvidia.staging import BANK_BYTES, Block, stage, weight_block
from kernels.compiler.codegen.weights import Packed
from kernels.compiler.codegen.writer import ZERO, Footprint, Writer, local
from kernels.compiler.depthwise import CHANNEL_STEP, FINEST_CUT, Window, as_window
from kernels.compiler.fusion import Access
from kernels.compiler.index import Index, Position, Var, number
from kernels.target import WARP, Target, ceil_div

UNROLLED_PRODUCTS = 300

LOOP_INSTRUCTIONS, ADDRESS_INSTRUCTIONS = 5, 30  # for a row of the window, and for a work item's run
SHARED_ISSUE, LONE_ISSUE = 1.07, 1.78  # cycles for a warp's instruction: beside another on its scheduler, and alone
LOCAL_WORD, WEIGHT = 0.36, 0.026  # for a warp's load of one word to each work item, and to stage a weight
SETUP, BLOCK_OVERHEAD = 640, 300


class Patch(NamedTuple):
    """A block of results, of which a work item takes `run` pixels of a row and `lanes` channels at a time."""

    height: int
    width: int
    channels: int
    run: int
    lanes: int


def pitch(window: Window, patch: Patch) -> int:
    """Halves in a staged line. Work items go on from one line's last channel to the next's first, and so do banks."""
    channels = patch.channels // window.multiplier
    least, step = window.span(1, patch.width) * channels, math.gcd(channels, SECTOR_BYTES // 2)
    pitches = range(least, least + BANK_BYTES // 2, step)
    return min(pitches, key=lambda halves: (halves * window.strides[0] - channels) % (BANK_BYTES // 2))


def weight_bytes(window: Window, patch: Patch) -> int:
    return ceil_div(4 * math.prod(window.size) * patch.channels, BANK_BYTES) * BANK_BYTES


def line_bytes(window: Window, patch: Patch) -> int:
    return ceil_div(2 * window.span(0, patch.height) * pitch(window, patch), BANK_BYTES) * BANK_BYTES


def _stage_bytes(window: Window, patch: Patch) -> int:
    return weight_bytes(window, patch) + line_bytes(window, patch)


class Depthwise:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, patch: Patch) -> None:
        window = as_window(nest.task.root)
        assert window
        self.nest, self.writer, self.target, self.window, self.patch = nest, writer, target, window, patch
        _, channels, height, width = nest.shape
        self.sizes, self.steps = (channels, height, width), (patch.channels, patch.height, patch.width)
        self.block = [
            Var(f"block{i}", ceil_div(size, step))
            for i, (size, step) in enumerate(zip(self.sizes, self.steps, strict=True))
        ]
        self.blocks = math.prod(digit.size for digit in self.block)
        self.blocks_each = ceil_div(self.blocks, groups)
        self.stages, self.stage_bytes = min(self.blocks_each, 2), _stage_bytes(window, patch)
        self.taps = [Var("tap_y", window.size[0]), Var("tap_x", window.size[1])]
        self.weight_count = math.prod(window.size) * patch.channels
        channel = Var("channel", patch.channels)
        read = (Index(), self._corner()[0] + Index.of(channel), Index(), Index(), Index(), *map(Index.of, self.taps))
        self.weights = Packed(Access(nest.operands[1], read), [self.block[0], *self.taps, channel])
        writer.memory.constant(self.weights, np.float32)

    def write(self) -> Footprint:
        """With several blocks, the next is staged while one is computed."""
        writer, size = self.writer, self.target.group_size
        writer.line(f"const int me = LOCAL_ID, first_block = round_number * {self.blocks_each};")
        writer.line(f"const int end_block = min(first_block + {self.blocks_each}, {self.blocks});")
        with writer.block(""):
            inputs, weights = self._blocks_of("first_block", Index())
            stage(writer, weights, size)
            writer.line("AWAIT_INPUTS();")
            stage(writer, inputs, size)
        writer.line(writer.dialect.unroll(1))
        with writer.block("for (int block = first_block, side = 0; block < end_block; block++, side ^= 1)"):
            side = Index.of(Var("side", self.stages))
            writer.line("END_BATCH(); AWAIT_BATCHES(0); BARRIER();")
            if self.stages > 1:
                with writer.block("if (block + 1 < end_block)"):
                    for block in self._blocks_of("block + 1", Index(1) - side):
                        stage(writer, block, size)
            writer.declare_digits(self.block, "block")
            self._compute_block(side)
        return Footprint(ceil_div(self.blocks, self.blocks_each), self.stages * self.stage_bytes)

    def _corner(self) -> list[Index]:
        """A last block that would overhang moves back and repeats some results."""
        return [
            (Index.of(i) * step).at_most(size - step)
            for i, size, step in zip(self.block, self.sizes, self.steps, strict=True)
        ]

    def _blocks_of(self, block: str, side: Index) -> tuple[Block, Block]:
        window, patch = self.window, self.patch
        self.writer.declare_digits(self.block, f"({block})")
        channels, (channel, top, left) = patch.channels // window.multiplier, self._corner()

        def input_at(line: Index, element: Index) -> Position:
            x, c = divmod(element, channels)
            return (
                Index(),
                channel // window.multiplier + c,
                top * window.strides[0] + line,
                left * window.strides[1] + x,
            )

        shape = window.span(0, patch.height), window.span(1, patch.width) * channels
        start = self._lines_start(side) // 2
        lines = Block(window.padded, input_at, *shape, local("float16"), start, pitch(window, patch))
        return lines, self._weight_block(side)

    def _weight_block(self, side: Index) -> Block:
        start = self._weights_start(side) // 4
        return weight_block(self.weights, Index.of(self.block[0]), self.weight_count, local(), start)

    def _weights_start(self, side: Index) -> Index:
        """In bytes of local memory, like the next."""
        return side * self.stage_bytes

    def _lines_start(self, side: Index) -> Index:
        return self._weights_start(side) + weight_bytes(self.window, self.patch)

    def _compute_block(self, side: Index) -> None:
        writer, window, patch = self.writer, self.window, self.patch
        run, row = Var("run", patch.width // patch.run), Var("row", patch.height)
        vector, lane = Var("vector", patch.channels // patch.lanes), Var("lane", patch.lanes, is_lane=True)
        items, channel = run.size * row.size * vector.size, number([vector, lane])
        writer.line(writer.dialect.unroll(1))
        with writer.block(f"for (int item = me; item < {items}; item += {self.target.group_size})"):
            writer.declare_digits([run, row, vector], "item")
            first, top, left = self._corner()
            columns = [Index.of(run) * patch.run + i for i in range(patch.run)]
            positions = [(Index(), first + channel, top + Index.of(row), left + x) for x in columns]
            for position, constants in itertools.product(positions, (True, False)):
                writer.load_early(position, (), constants)
            totals = [writer.variable(f"total{i}", ZERO, patch.lanes) for i in range(patch.run)]
            tap_y, tap_x = self.taps
            y = Index.of(row) * window.strides[0] + Index.of(tap_y) * window.dilations[0]
            line = self._lines_start(side) // 2 + y * pitch(window, patch)
            with writer.loop(tap_y, unroll=0 if _is_unrolled(window, patch) else 1):
                for tap, (total, x) in itertools.product(range(tap_x.size), zip(totals, columns, strict=True)):
                    pixel = (x * window.strides[1] + tap * window.dilations[1]) * (patch.channels // window.multiplier)
                    value = writer.load(local("float16"), line + pixel + channel // window.multiplier)
                    place = self._weights_start(side) // 4 + (Index.of(tap_y) * tap_x.size + tap) * patch.channels
                    writer.line(f"{total.text} += {value.text} * {writer.load(local(), place + channel).text};")
            for position, total in zip(positions, totals, strict=True):
                writer.finish(position, total)


def plans(nest: Nest, target: Target) -> Iterator[Plan]:
    window = as_window(nest.task.root)
    if not window or not (target.tensor_cores and nest.task.takes_halves):
        return
    for patch, blocks in patches(nest, window):
        if _stage_bytes(window, patch) * 2 <= target.local_bytes:
            nbytes = _loaded_bytes(window, patch, nest)
            each = max(sliding_cost(window, patch, nest) + contention(nbytes, target), transfer(nbytes, target))
            yield Plan(Depthwise, patch, blocks, SETUP, each)


def patches(nest: Nest, window: Window) -> Iterator[tuple[Patch, int]]:
    """Each with how many of it cover the result."""
    _, channels, height, width = nest.shape
    step = CHANNEL_STEP * window.multiplier
    for shape in itertools.product(
        _parts(height, 1),
        _parts(width, 2),
        sorted({*_parts(channels, step), *_parts(channels, 2 * step)}),
        (1, 2, 4, 8, 16),
        (2, 4),
    ):
        patch = Patch(*shape)
        if patch.width % patch.run == 0 and patch.run * patch.lanes <= 32:
            yield patch, math.prod(map(ceil_div, (height, width, channels), patch))


def _parts(size: int, step: int) -> list[int]:
    """Lengths, in whole steps where possible, that cut a size into a few or into very many parts."""
    counts = (1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32, 44, 64, FINEST_CUT)
    return sorted({min(ceil_div(size, count * step) * step, size) for count in counts})


def sliding_cost(window: Window, patch: Patch, nest: Nest) -> float:
    results, (taps_y, taps_x) = patch.run * patch.lanes, window.size
    inputs = window.span(1, patch.run) * (1 + patch.lanes / window.multiplier)
    finishing = results * (nest.operations + 2)
    instructions = taps_y * (taps_x * (results + 1) + inputs + LOOP_INSTRUCTIONS) + finishing + ADDRESS_INSTRUCTIONS
    warps = ceil_div(patch.height * patch.width * patch.channels // results, WARP)
    turns = max(ceil_div(warps, SCHEDULERS) * SHARED_ISSUE, ceil_div(warps, 2 * SCHEDULERS) * LONE_ISSUE)
    words = warps * taps_y * patch.lanes * (window.span(1, patch.run) / 2 + taps_x)
    computing = instructions * turns + LOCAL_WORD * words + WEIGHT * taps_y * taps_x * patch.channels
    stores = sum(
        storing(patch.height * patch.width * patch.channels * n, patch.channels * n) for n in nest.stored_bytes
    )
    return computing + INTERFERENCE * stores + BLOCK_OVERHEAD


def _loaded_bytes(window: Window, patch: Patch, nest: Nest) -> int:
    """A pixel's channels cost at least two sectors, and more if they end within one."""
    lines, length = window.span(0, patch.height), window.span(1, patch.width)
    pixels = min(lines, nest.shape[2] * window.strides[0]) * min(length, nest.shape[3] * window.strides[1])
    nbytes = 2 * patch.channels // window.multiplier
    return pixels * max(nbytes + nbytes % SECTOR_BYTES * 3, 2 * SECTOR_BYTES)


def _is_unrolled(window: Window, patch: Patch) -> bool:
    return math.prod(window.size) * patch.run * patch.lanes <= UNROLLED_PRODUCTS
