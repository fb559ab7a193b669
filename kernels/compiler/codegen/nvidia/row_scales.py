"""What is left of a norm that was folded into a tiled product: a factor for each row, from the staged inputs."""

import math
from collections.abc import Callable

from kernels.compiler.codegen.nvidia.plan import INSTRUCTION
from kernels.compiler.codegen.nvidia.staging import BANK_VECTORS, Block
from kernels.compiler.codegen.writer import Value, Writer, literal, local
from kernels.compiler.graph import NormalisedProduct
from kernels.compiler.index import Index, Position, Var
from kernels.target import WARP, Target, floor_power_of_two

INSTRUCTIONS_PER_INPUT = 3
FAR_MEAN = 30  # deviations
HALF_STEP = 2**-10  # between neighbouring float16 values, relative to them


def scale_bytes(target: Target) -> int:
    """A block may have a row for each work item."""
    return 4 * target.group_size


def scaling_cycles(rows: int, depth: int, target: Target) -> float:
    return rows * depth / target.group_size * INSTRUCTIONS_PER_INPUT * INSTRUCTION


class RowScales:
    """A few work items share each row of a block. The factors lie in local memory from the byte `start` on."""

    def __init__(self, root: NormalisedProduct, writer: Writer, target: Target, inputs: Block, start: int) -> None:
        self._root, self._writer, self._inputs, self._scales = root, writer, inputs, local("float32", start)
        vectors = inputs.length // (inputs.lane.high + 1)
        self._sharers = math.gcd(floor_power_of_two(target.group_size // inputs.lines), vectors, WARP)
        row, sharer = divmod(Index.of(Var("me", target.group_size)), self._sharers)
        self._row, each = row.at_most(inputs.lines - 1), vectors // self._sharers
        run = math.gcd(each, max(BANK_VECTORS // self._sharers, 1))  # so that neighbours read different banks
        self._vectors = [(sharer + i // run * self._sharers) * run + i % run for i in range(each)]

    def start(self) -> None:
        self._writer.line("float row_sum = 0.0f, row_squares = 0.0f;")

    def add_up(self, part: int, parts: int) -> None:
        """One of several parts of the stage that is being read."""
        writer, inputs = self._writer, self._inputs
        for vector in self._vectors[part::parts]:
            values = writer.load(inputs.region, inputs.place(writer, self._row, vector) + inputs.lane)
            for x in (writer.component(values, lane).text for lane in range(values.width)):
                writer.line(f"row_sum += {x}, row_squares += {x} * {x};")

    def share(self, input_at: Callable[[Index, Index], Position]) -> None:
        """`input_at` gives the position of a block's row and depth in the inputs."""
        writer, root = self._writer, self._root
        for bit in (1 << i for i in range(self._sharers.bit_length() - 1)):
            writer.line(f"row_sum += exchange(row_sum, {bit}), row_squares += exchange(row_squares, {bit});")
        share = literal(1 / math.prod(root.extent)).text
        mean = writer.let(Value(f"row_sum * {share}" if root.centres else "0.0f")).text
        variance = writer.variable("variance", Value(f"row_squares * {share} - {mean} * {mean}"), 1).text
        # Where that difference has lost its digits, which is seldom, the row is read again.
        with writer.block(f"if ({mean} * {mean} > {literal(FAR_MEAN**2).text} * {variance})"):
            writer.line(f"{variance} = 0.0f;")
            with writer.loop(depth := Var("k", math.prod(root.extent)), unroll=1):
                x = writer.value(self._inputs.tensor, input_at(self._row, Index.of(depth))).text
                writer.line(f"{variance} += ({x} - {mean}) * ({x} - {mean}) * {share};")
        # A row that varies by less than a step sums to rounding noise, which its factor must not magnify.
        noise = writer.let(Value(f"{mean} * {mean} * {literal(HALF_STEP**2).text}")).text
        scale = f"rsqrt(({variance} < {noise} ? {noise} : {variance}) + {literal(root.epsilon).text})"
        writer.store(self._scales, self._row, Value(scale))
        writer.line("BARRIER();")

    def applied(self, sums: Value, row: Index) -> Value:
        return self._writer.let(self._writer.formula("multiply", sums, self._writer.load(self._scales, row)))
