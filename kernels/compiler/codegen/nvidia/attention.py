"""Attention in one pass, as in FlashAttention: a warp takes a strip of queries, and sums as the keys go by.

Where a head's keys and values all fit in local memory, the warps then need no barrier, and one's exponentials overlap
another's products. Longer sequences pass through a pipeline of stages.
"""

import itertools
import math
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.layer import COLUMNS, DEPTH, ROWS
from kernels.compiler.codegen.nvidia.plan import COLD_INSTRUCTION, LATENCY, SCHEDULERS, Plan, transfer
from kernels.compiler.codegen.nvidia.staging import Block, load_halves, stage
from kernels.compiler.codegen.writer import Footprint, Value, Writer, literal, local
from kernels.compiler.graph import Attention, Pad, Tensor
from kernels.compiler.index import Index, Position, Var, unflatten
from kernels.target import WARP, Target, ceil_div

PIPELINE_STAGES = 3
MEMBERS = 4  # of a quad, which share a query
HEADROOM = 8  # a weight may reach 2 to this power before the sums are scaled back
HELD_REGISTERS = 170

# For a step of one warp, in cycles of its scheduler.
PRODUCT_CYCLES, MATRIX_LOAD_CYCLES, SCORE_CYCLES, TERM_CYCLES, STEP_LATENCY = 5, 3, 3.5, 2, 110
ALONE_SLOWDOWN, BARRIER_SLOWDOWN = 1.4, 1.3
TERM_LATENCY = 500  # a warp that is alone waits for each step's masks


class Shape(NamedTuple):
    fragments: int
    """Of queries in a strip."""
    strips: int
    """In a block. The warps take them in turn."""
    keys: int
    """In a step."""
    holds_all: bool


def _padded(x: Tensor, tokens: int) -> Tensor:
    """With zeros up to so many tokens, and up to whole fragments of features."""
    return Pad(x, [0] * x.rank, [0] * (x.rank - 2) + [tokens - x.shape[-2], -x.shape[-1] % DEPTH])


def _stage_halves(root: Attention, keys: int) -> int:
    return sum(keys * ceil_div(x.shape[-1], DEPTH) * DEPTH for x in root.sources[1:3])


class FlashAttention:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, shape: Shape) -> None:
        root = nest.task.root
        assert isinstance(root, Attention)
        self.root, self.writer, self.group_size, self.shape = root, writer, target.group_size, shape
        *heads, self.query_count, self.key_count = root.scores.shape
        self.step = Var("step", ceil_div(self.key_count, shape.keys))
        self.stages = self.step.size if shape.holds_all else PIPELINE_STAGES
        self.queries = _padded(root.sources[0], self.query_count)
        self.keys, self.values = (_padded(x, self.step.size * shape.keys) for x in root.sources[1:3])
        self.strips = ceil_div(self.query_count, shape.fragments * ROWS)
        self.head, self.block = Var("head", math.prod(heads)), Var("block", ceil_div(self.strips, shape.strips))
        self.batch = unflatten(Index.of(self.head), heads)
        self.warp, self.quad = Var("warp", target.group_size // WARP), Var("quad", WARP // MEMBERS)
        self.member, self.lane = Var("member", MEMBERS), Index.of(Var("me", target.group_size)) % WARP
        self.rows = range(2 * shape.fragments)  # a work item has one in the upper half of each fragment, and one below
        self.own_keys, self.own_features = shape.keys // MEMBERS, self.values.shape[-1] // MEMBERS
        self.is_plain = root.logits is root.scores and root.scale > 0
        self.log2_scale = (root.scale if self.is_plain else 1) * math.log2(math.e)

    def write(self) -> Footprint:
        writer, shape = self.writer, self.shape
        writer.line("const int me = LOCAL_ID;")
        writer.declare_digits([self.warp, self.quad, self.member], "me")
        writer.declare_digits([self.head, self.block], "round_number")
        writer.line(f"const int first = {writer.integer(Index.of(self.block) * shape.strips)};")
        writer.line(f"const int end = min(first + {shape.strips}, {self.strips});")
        writer.line("AWAIT_INPUTS();")
        with writer.loop(Var("coming", self.stages - (not shape.holds_all)), unroll=1):
            self._stage()
        with writer.loop(Var("turn", ceil_div(shape.strips, self.warp.size)), unroll=1):
            writer.line(f"const int strip = first + turn * {self.warp.size} + warp;")
            self._load_queries()
            if shape.holds_all:
                writer.line("if (turn == 0) { AWAIT_BATCHES(0); BARRIER(); }")
                writer.line("if (strip >= end) break;")
            self._attend("true" if shape.holds_all else "strip < end")
        return Footprint(self.head.size * self.block.size, 2 * self.stages * _stage_halves(self.root, shape.keys))

    def _attend(self, is_busy: str) -> None:
        writer, rows = self.writer, len(self.rows)
        writer.line(f"float sums[{self.shape.fragments}][{self.own_features // 2}][4] = {{0}};")
        writer.line(
            f"float peak[] = {{{', '.join(['-INFINITY'] * rows)}}}, base[{rows}] = {{0}}, total[{rows}] = {{0}};"
        )
        with writer.loop(self.step, unroll=1):
            if not self.shape.holds_all:
                writer.line(f"AWAIT_BATCHES({self.stages - 2}); BARRIER();")
                writer.line(f"const int coming = step + {self.stages - 1};")
                self._stage()
            with writer.block(f"if ({is_busy})"):
                self._score()
                self._follow_peaks()
                self._weigh()
                self._mix()
        with writer.block(f"if ({is_busy})"):
            for row in self.rows:
                self._finish(row)

    def _query(self, row: int) -> Position:
        return (*self.batch, Index.of(Var(f"query{row}", self.query_count)))

    @staticmethod
    def _register(array: str, row: int, column: int) -> str:
        """Of a work item's own rows and columns, in fragments that the tensor cores sum into."""
        return f"{array}[{row // 2}][{column // 2}][{row % 2 * 2 + column % 2}]"

    def _scores(self, row: int) -> list[str]:
        return [self._register("scores", row, key) for key in range(self.own_keys)]

    def _blocks_of(self, step: Index) -> Iterator[Block]:
        """The keys are staged in an order that gives each work item neighbours, whose masks it loads as vectors."""

        def position(line: Index, feature: Index) -> Position:
            fragment, member, pair = unflatten(line, [self.own_keys // 2, MEMBERS, 2])
            return (*self.batch, step * keys + member * self.own_keys + fragment * 2 + pair, feature)

        keys = self.shape.keys
        start = step % self.stages * _stage_halves(self.root, keys)
        for x in self.keys, self.values:
            yield Block(x, position, keys, x.shape[-1], local("float16"), start, x.shape[-1], is_swizzled=True)
            start += keys * x.shape[-1]

    def _stage(self) -> None:
        """Starts to copy the keys and values of the step `coming`, if there is one."""
        with self.writer.block(f"if (coming < {self.step.size})"):
            self.writer.line("const int staged = coming;")
            for block in self._blocks_of(Index.of(Var("staged", self.step.size))):
                stage(self.writer, block, self.group_size)
        self.writer.line("END_BATCH();")

    def _staged(self, which: int, key: Index, vector: Index) -> str:
        block = list(self._blocks_of(Index.of(self.step)))[which]
        return self.writer.pointer(block.region, block.place(self.writer, key, vector))

    def _load_queries(self) -> None:
        """A query beyond the last repeats it."""
        writer, slices, fragments = self.writer, self.queries.shape[-1] // DEPTH, self.shape.fragments
        for row in self.rows:
            query = f"strip * {fragments * ROWS} + {row * ROWS // 2} + quad"
            writer.line(f"const int query{row} = min({query}, {self.query_count - 1});")
        pair = Index.of(self.member) * 2 + Index.of(Var("lane", 2, is_lane=True))
        writer.line(f"uint queries[{fragments}][{slices}][4], matrices[4];")
        for row, i, half in itertools.product(self.rows, range(slices), range(2)):
            (halves,) = load_halves(writer, self.queries, (*self._query(row), pair + i * DEPTH + half * 8))
            writer.line(f"queries[{row // 2}][{i}][{half * 2 + row % 2}] = {halves};")

    def _multiply(self, array: str, first: int, inputs: str) -> None:
        """Adds to two fragments of each strip, with the weights that were just loaded into `matrices`."""
        for fragment, k in itertools.product(range(self.shape.fragments), range(2)):
            factors = f"{inputs.format(fragment)}, matrices[{2 * k}], matrices[{2 * k + 1}]"
            self.writer.line(f"MMA_F16({array}[{fragment}][{first + k}], {factors});")

    def _score(self) -> None:
        """Leaves the logits in `scores`, but for a plain scale."""
        writer, root, width = self.writer, self.root, math.gcd(4, self.key_count)
        first = Index.of(self.step) * self.shape.keys + Index.of(self.member) * self.own_keys
        lane = Index.of(Var("lane", width, is_lane=True))
        positions = {
            (row, key): (*self._query(row), (first + key).at_most(self.key_count - width) + lane)
            for row, key in itertools.product(self.rows, range(0, self.own_keys, width))
            if not self.is_plain
        }
        for term, position in itertools.product(root.sources[3:], positions.values()):  # early, to hide their latency
            writer.value(term, position)
        writer.line(f"float scores[{self.shape.fragments}][{self.own_keys // 2}][4] = {{0}};")
        for i, j in itertools.product(range(self.keys.shape[-1] // DEPTH), range(0, self.own_keys // 2, 2)):
            line = self.lane // 16 * 8 + self.lane % 8 + j * COLUMNS
            writer.line(f"LOAD_4_MATRICES(matrices, {self._staged(0, line, self.lane // 8 % 2 + 2 * i)});")
            self._multiply("scores", j, f"queries[{{}}][{i}]")
        for (row, key), position in positions.items():
            with writer.block(""):
                scores = self._scores(row)[key : key + width]
                writer.totals[root.scores] = writer.vector([Value(f"{x} * {literal(root.scale).text}") for x in scores])
                logits = writer.value(root.logits, position)
                writer.line(", ".join(f"{x} = {writer.component(logits, i).text}" for i, x in enumerate(scores)) + ";")
        with writer.block(f"if (step == {self.step.size - 1})"):
            for row, key in itertools.product(self.rows, range(self.own_keys)):
                if (beyond := first + key - self.key_count).high >= 0:
                    writer.line(f"if (!({writer.condition((beyond,))})) {self._scores(row)[key]} = -INFINITY;")

    def _follow_peaks(self) -> None:
        """Weights are relative to a large logit of their query. Only one that is far larger replaces it."""
        writer, scale = self.writer, literal(self.log2_scale).text
        for row in self.rows:
            writer.line(f"float top{row} = {reduce('fmax({}, {})'.format, self._scores(row))};")
        rises = " | ".join(
            f"(top{row} - peak[{row}] > {literal(HEADROOM / self.log2_scale).text})" for row in self.rows
        )
        with writer.block(f"if (any_in_warp({rises}))"):
            for row in self.rows:
                for term in f"peak[{row}]", f"exchange(top{row}, 1)", f"exchange(top{row}, 2)":
                    writer.line(f"top{row} = fmax(top{row}, {term});")
                writer.line(f"base[{row}] = top{row} == -INFINITY ? 0.0f : top{row};")
                fade = writer.let(Value(f"quick_exp2((peak[{row}] - base[{row}]) * {scale})")).text
                writer.line(f"peak[{row}] = top{row}, total[{row}] *= {fade};")
                for feature in range(self.own_features):
                    writer.line(f"{self._register('sums', row, feature)} *= {fade};")

    def _weigh(self) -> None:
        """Scaling first saves an instruction, but would not cancel a mask's huge values exactly."""
        writer, scale = self.writer, literal(self.log2_scale).text
        for row in self.rows:
            for score in self._scores(row):
                relative = f"({score} - base[{row}]) * {scale}"
                if self.is_plain:
                    relative = f"fma({score}, {scale}, -base[{row}] * {scale})"
                writer.line(f"{score} = quick_exp2({relative});")
            writer.line(f"total[{row}] += {' + '.join(self._scores(row))};")

    def _mix(self) -> None:
        """Two fragments of scores are laid out just like one of inputs."""
        writer = self.writer
        for i in range(self.shape.keys // DEPTH):
            for fragment in range(self.shape.fragments):
                places = itertools.product((4 * i, 4 * i + 2), (2 * fragment, 2 * fragment + 1))
                pairs = (f"pair_of_halves({', '.join(self._scores(row)[key : key + 2])})" for key, row in places)
                writer.line(f"const uint weights{i}_{fragment}[] = {{{', '.join(pairs)}}};")
            for j in range(0, self.own_features // 2, 2):
                address = self._staged(1, self.lane % 16 + i * DEPTH, self.lane // 16 + j)
                writer.line(f"LOAD_4_TRANSPOSED(matrices, {address});")
                self._multiply("sums", j, f"weights{i}_{{}}")

    def _finish(self, row: int) -> None:
        """Neighbours trade pairs from two fragments, so that each has four features and stores are whole sectors."""
        writer, features, member = self.writer, self.root.shape[-1], Index.of(self.member)
        width = math.gcd(4, features)
        writer.line(f"total[{row}] += exchange(total[{row}], 1), total[{row}] += exchange(total[{row}], 2);")
        scale = writer.let(Value(f"DIVIDE(float, 1.0f, total[{row}])")).text
        for own in range(0, self.own_features, 4):
            sums = [self._register("sums", row, own + k) for k in range(4)]
            traded = [writer.let(Value(f"exchange(member % 2 ? {sums[k]} : {sums[k + 2]}, 1)")).text for k in range(2)]
            pairs = zip(traded + sums[2:], sums[:2] + traded, strict=True)
            results = [Value(f"(member % 2 ? {odd} : {even}) * {scale}") for odd, even in pairs]
            for first in range(0, 4, width):
                feature = member % 2 * COLUMNS + member // 2 * 4 + own * MEMBERS + first
                with writer.only_if((feature - features,)):
                    position = (*self._query(row), feature + Index.of(Var("lane", width, is_lane=True)))
                    writer.finish(position, writer.vector(results[first : first + width]))


def plans(nest: Nest, target: Target) -> Iterator[Plan]:
    root, warps = nest.task.root, target.group_size // WARP
    assert isinstance(root, Attention)
    *heads, queries, all_keys = root.scores.shape
    lone_latency = STEP_LATENCY + TERM_LATENCY * bool(root.sources[3:])
    for fragments, keys in itertools.product((1, 2), (16, 32, 48, 64, 80, 96)):
        steps, stage_bytes = ceil_div(all_keys, keys), 2 * _stage_halves(root, keys)
        holds_all = steps * stage_bytes <= target.local_bytes
        held = fragments * (keys + root.shape[-1] + root.sources[0].shape[-1] / 2) / 2
        if held > HELD_REGISTERS or (not holds_all and PIPELINE_STAGES * stage_bytes > target.local_bytes):
            continue
        matrices, scores = stage_bytes / (2 * ROWS * DEPTH), keys / 2
        step = matrices * (2 * fragments * PRODUCT_CYCLES + MATRIX_LOAD_CYCLES)
        step += fragments * scores * (SCORE_CYCLES + TERM_CYCLES * len(root.sources[3:]))
        all_strips = ceil_div(queries, fragments * ROWS)
        for strips in range(1, (all_strips if holds_all else min(warps, all_strips)) + 1):
            together, alone = divmod(ceil_div(strips, SCHEDULERS), warps // SCHEDULERS)
            turns = together * (2 * step + STEP_LATENCY) + alone * (ALONE_SLOWDOWN * step + lone_latency)
            each = (1 + together + alone) * LATENCY + transfer(steps * stage_bytes, target)
            each += steps * turns * (1 if holds_all else BARRIER_SLOWDOWN)
            blocks = math.prod(heads) * ceil_div(all_strips, strips)
            yield Plan(FlashAttention, Shape(fragments, strips, keys, holds_all), blocks, COLD_INSTRUCTION * step, each)
