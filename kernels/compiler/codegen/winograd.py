"""A dense convolution on a CPU by Winograd's method, which takes as little as a quarter of the multiplications.

The results are cut into squares. A round transforms the patches of input under a few squares, multiplies them by the
transformed weights point by point, and transforms the sums into results. All between stays on the worker's stack.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernels.compiler.codegen import cpu
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.toom_cook import Transforms, most_results, transforms
from kernels.compiler.codegen.weights import packed_by
from kernels.compiler.codegen.writer import ZERO, Footprint, Form, Value, Writer, literal
from kernels.compiler.fusion import Access
from kernels.compiler.graph import Array, Constant, Pad, Tensor, View
from kernels.compiler.index import Index, Var, counters, number
from kernels.target import Target, ceil_div

MOST_POINTS = 81  # more take long to compile
MOST_STACK_BYTES = 256 << 10  # a thread on macOS has twice as much

# The cost model, in the issue slots of cpu.py.
TRANSFORM_TERM = 1.0
STREAMED_WEIGHTS = 6  # the least for a vector of them, since they are too many for the nearest caches
COLD_BYTES = 5  # of weights in one slot, when a frame first reads them
MARGIN = 1.1  # by which it must beat the plain loops


def cpu_form(nest: Nest, writer: Writer, target: Target, groups: int) -> Form:
    """Where float32 was asked for, sums are taken as written: these lose about a digit."""
    if target.schedule == "workers" and target.precision != "float32" and (layer := _as_convolution(nest, writer)):
        # Only the squares' size changes the rounding, so it must not depend on the number of workers.
        best = min(_plans(layer, target), key=lambda plan: plan.cost(1), default=None)
        if best and best.cost(1) * MARGIN < nest.flops / 2 / target.lanes:
            alike = (plan for plan in _plans(layer, target) if plan.side == best.side)
            return Winograd(min(alike, key=lambda plan: plan.cost(target.groups)), writer)
    return cpu.CpuLoops(nest, writer, target, groups)


@dataclass(frozen=True)
class Convolution:
    image: Tensor  # padded
    weights: Tensor  # with an axis for each of the results' and then each of the window's
    shape: tuple[int, ...]  # batch, filters, height, width
    depth: int
    window: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """A round computes `rows` squares of `side` by `side` pixels, for `vectors` vectors of `lanes` filters."""

    layer: Convolution
    side: int
    rows: int
    vectors: int
    lanes: int

    @cached_property
    def transforms(self) -> list[Transforms]:
        """Down, and across."""
        return [transforms(self.side, *axis) for axis in zip(self.layer.window, self.layer.strides, strict=True)]

    @property
    def points(self) -> int:
        return math.prod(len(each.input) for each in self.transforms)

    @property
    def grid(self) -> tuple[int, ...]:
        """Of squares."""
        batch, _, height, width = self.layer.shape
        return batch, ceil_div(height, self.side), ceil_div(width, self.side)

    @property
    def strips(self) -> int:
        return ceil_div(self.layer.shape[1], self.lanes * self.vectors)

    @property
    def runs(self) -> int:
        return ceil_div(math.prod(self.grid), self.rows)

    @property
    def depth_lanes(self) -> int:
        return math.gcd(self.layer.depth, self.lanes)

    @property
    def stack_bytes(self) -> int:
        return 4 * self.points * self.rows * (self.layer.depth + self.vectors * self.lanes)

    def cost(self, workers: int) -> float:
        depth, sums, (down, across) = self.layer.depth, self.rows * self.vectors, self.transforms
        loads = self.rows + cpu.WEIGHT_LOAD * self.vectors
        step = max(sums, loads, cpu.SUMS_IN_FLIGHT, STREAMED_WEIGHTS * self.vectors) + cpu.LOAD_PRESSURE * loads
        terms = self.rows * depth // self.depth_lanes * _terms(down.input, across.input)
        terms += sums * _terms(down.output, across.output)
        each_round = self.points * (depth * step + cpu.BLOCK_OVERHEAD) + TRANSFORM_TERM * terms
        weight_bytes = 4 * self.points * depth * self.layer.shape[1]
        return ceil_div(self.strips * self.runs, workers) * each_round + weight_bytes / COLD_BYTES


class Winograd:
    def __init__(self, plan: Plan, writer: Writer) -> None:
        self.plan, self.writer = plan, writer
        self.strip, self.run = Var("strip", plan.strips), Var("run", plan.runs)
        self.row, self.vector = Var("row", plan.rows), Var("column", plan.vectors)
        self.lane = Var("lane", plan.lanes, is_lane=True)
        first_filter = number([self.strip, self.vector]) * plan.lanes
        self.filter = first_filter.at_most(plan.layer.shape[1] - plan.lanes) + Index.of(self.lane)

    def write(self) -> Footprint:
        plan, writer = self.plan, self.writer
        patch_type, sum_type = map(writer.dialect.vector_type, (plan.depth_lanes, plan.lanes))
        writer.declare_digits([self.strip, self.run], "round_number")
        # An odd length keeps the points out of each other's cache sets.
        writer.line(f"{patch_type} patches[{plan.points}][{plan.rows * plan.layer.depth // plan.depth_lanes | 1}];")
        writer.line(f"{sum_type} sums[{plan.rows}][{plan.vectors}][{plan.points}];")
        with writer.loop(self.row, unroll=1):
            self._transform_patch()
        self._multiply()
        with writer.loop(self.row, unroll=1):
            self._finish_square()
        return Footprint(plan.strips * plan.runs)

    def _declare_square(self) -> list[Index]:
        """Its place in the grid. A last run that would overhang moves back, and repeats some squares."""
        plan = self.plan
        first = (Index.of(self.run) * plan.rows).at_most(math.prod(plan.grid) - plan.rows)
        digits = [Var(f"square{axis}", size) for axis, size in enumerate(plan.grid)]
        self.writer.line(f"const int square = {self.writer.integer(first + Index.of(self.row))};")
        self.writer.declare_digits(digits, "square")
        return [Index.of(digit) for digit in digits]

    def _transform_patch(self) -> None:
        plan, layer, writer = self.plan, self.plan.layer, self.writer
        part, lane = Var("part", layer.depth // plan.depth_lanes), Var("depth", plan.depth_lanes, is_lane=True)
        batch, *square = self._declare_square()
        top, left = (index * plan.side * stride for index, stride in zip(square, layer.strides, strict=True))
        down, across = (each.input for each in plan.transforms)
        # The last squares may overhang the results, and their patches the padding.
        image = Pad(layer.image, [0] * 4, [0, 0, down.shape[1], across.shape[1]])
        with writer.loop(part, unroll=1):
            pixels = (
                [writer.value(image, (batch, number([part, lane]), top + y, left + x)) for x in range(across.shape[1])]
                for y in range(down.shape[1])
            )
            for y, x, value in self._transformed(pixels, down, across):
                place = f"patches[{y * len(across) + x}][row * {part.size} + part]"
                writer.line(f"{place} = {writer.widened(value, lane.size)};")

    def _multiply(self) -> None:
        plan, writer = self.plan, self.writer
        point, channel = Var("point", plan.points), Var("channel", plan.layer.depth)
        transformed = Access(TransformedWeights(plan), (Index.of(point), Index.of(channel), self.filter))
        weights = packed_by(transformed, [self.strip, point, channel, self.vector, self.lane])
        region = writer.memory.constant(weights)  # float32: the last transform would magnify float16's rounding
        start = region.address(tuple(map(Index.of, weights.counters)))
        block = list(itertools.product(range(plan.rows), range(plan.vectors)))
        with writer.loop(point, unroll=1):
            totals = [writer.variable(f"total{i}", ZERO, plan.lanes) for i in range(len(block))]
            with writer.loop(channel, unroll=1):
                addresses = [start.substitute({self.vector: vector}) for vector in range(plan.vectors)]
                for address in addresses:
                    if address.constant * region.dtype.itemsize % cpu.CACHE_LINE == 0:
                        writer.line(f"PREFETCH_BEYOND({writer.pointer(region, address.substitute({self.lane: 0}))});")
                factors = [writer.load(region, address) for address in addresses]
                for total, (row, vector) in zip(totals, block, strict=True):
                    pixel = writer.let(Value(f"((const float *)patches[point])[channel + {row * channel.size}]"))
                    writer.line(f"{total.text} += {pixel.text} * {factors[vector].text};")
            for total, (row, vector) in zip(totals, block, strict=True):
                writer.line(f"sums[{row}][{vector}][point] = {total.text};")

    def _finish_square(self) -> None:
        plan, writer = self.plan, self.writer
        batch, *square = self._declare_square()
        down, across = (each.output for each in plan.transforms)
        pixel = [Var("y", plan.side), Var("x", plan.side)]
        place = [corner * plan.side + Index.of(offset) for corner, offset in zip(square, pixel, strict=True)]
        inside = tuple(index - size for index, size in zip(place, plan.layer.shape[2:], strict=True))
        points = np.arange(plan.points).reshape(down.shape[1], across.shape[1])
        with writer.loop(self.vector, unroll=1):
            writer.line(f"{writer.dialect.vector_type(plan.lanes)} totals[{plan.side}][{plan.side}];")
            sums = ([Value(f"sums[row][column][{point}]", plan.lanes) for point in line] for line in points)
            for y, x, value in self._transformed(sums, down, across):
                writer.line(f"totals[{y}][{x}] = {value.text};")
            with writer.loop(pixel[0], unroll=1), writer.loop(pixel[1], unroll=1), writer.only_if(inside):
                writer.finish((batch, self.filter, *place), Value("totals[y][x]", plan.lanes))

    def _transformed(
        self, lines: Iterator[list[Value]], down: Array, across: Array
    ) -> Iterator[tuple[int, int, Value]]:
        """Each element of down @ lines @ across.T, in an order that keeps few values live."""
        halfway = [[self._weighted_sum(factors, line) for factors in across] for line in lines]
        for x, column in enumerate(zip(*halfway, strict=True)):
            for y, factors in enumerate(down):
                yield y, x, self._weighted_sum(factors, column)

    def _weighted_sum(self, factors: Array, values: Sequence[Value]) -> Value:
        pairs = sorted(zip(factors, values, strict=True), key=lambda pair: pair[0] != 1)
        terms = [f"{literal(factor).text} * {value.text}" for factor, value in pairs if factor]
        return self.writer.let(Value(" + ".join(terms), max(value.width for value in values)))


class TransformedWeights(Constant):
    """By point, channel and filter. They are worked out only when asked for, to keep a large model small."""

    def __init__(self, plan: Plan) -> None:
        Tensor.__init__(self, [plan.points, plan.layer.depth, plan.layer.shape[1]], np.dtype(np.float32))
        self._plan = plan

    @property
    def array(self) -> Array:
        layer, (down, across) = self._plan.layer, self._plan.transforms
        axes = [Var(f"i{axis}", size) for axis, size in enumerate(layer.weights.shape)]
        plain = packed_by(Access(layer.weights, tuple(map(Index.of, axes))), axes).array
        windows = plain.reshape(layer.shape[1], layer.depth, -1)
        return np.asarray(windows @ np.kron(down.weights, across.weights).T, np.float32).T


def _as_convolution(nest: Nest, writer: Writer) -> Convolution | None:
    """If the task is a dense 2-D convolution without dilation, whose channels are neighbours in memory."""
    root = nest.task.root
    if not (nest.is_linear_layer and (root.rank, len(nest.extent)) == (4, 3) and nest.column_axis == 1):
        return None
    taps, weights = nest.operands
    if not isinstance(taps, View) or nest.extent[0] == 1:
        return None
    batch, _, y, x, channel, tap_y, tap_x = position = counters(taps.shape)
    image, read = taps.sources[0], tuple(taps.locate(position))
    if len(read) != 4:
        return None
    strides = tuple(max((index - tap).terms.values(), default=1) for index, tap in [(read[2], tap_y), (read[3], tap_x)])
    if min(strides) < 1 or read != (batch, channel, y * strides[0] + tap_y, x * strides[1] + tap_x):
        return None
    if not writer.locate(image, (batch, Index.of(Var("depth", nest.extent[0], is_lane=True)), *read[2:])):
        return None
    return Convolution(image, weights, root.shape, nest.extent[0], nest.extent[1:], strides)


def _plans(layer: Convolution, target: Target) -> Iterator[Plan]:
    sides = range(2, min(4, *map(most_results, layer.window, layer.strides)) + 1)
    vectors = range(1, min(layer.shape[1] // target.lanes, cpu.MOST_VECTORS) + 1)
    for shape in itertools.product(sides, range(1, cpu.MOST_ROWS + 1), vectors):
        plan = Plan(layer, *shape, target.lanes)
        fits = (plan.rows + 1) * plan.vectors + 1 <= target.registers and plan.stack_bytes <= MOST_STACK_BYTES
        if fits and plan.rows <= math.prod(plan.grid) and plan.points <= MOST_POINTS:
            yield plan


def _terms(down: Array, across: Array) -> int:
    """In the sums of a transform in both directions."""
    return int(np.count_nonzero(across) * down.shape[1] + np.count_nonzero(down) * len(across))
