"""Element-wise work without a reduction. Each work item starts several loads before it stores anything."""

import math
from collections.abc import Iterator

from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.nvidia.plan import (
    COLD_INSTRUCTION,
    INSTRUCTION,
    LATENCY,
    SECTOR_BYTES,
    Plan,
    overlapped,
    storing,
    transfer,
)
from kernels.compiler.codegen.writer import Footprint, Writer, local
from kernels.compiler.index import Index, Position, Var
from kernels.target import WARP, Target, ceil_div

SHORT_ROW = 32
MOST_VALUES = 96
ADDRESS_INSTRUCTIONS = 20


def _item(nest: Nest) -> tuple[int, int]:
    """How many vectors a work item computes side by side, and their width.

    It takes a short row whole, such as a pixel's channels, so that where each comes from is settled at compile time.
    """
    width = math.gcd(nest.widest_store, nest.columns)
    is_short = nest.columns <= SHORT_ROW and nest.all_rows >= WARP and len(nest.stored_bytes) == 1
    return nest.columns // width if is_short else 1, width


class Map:
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int, at_once: int) -> None:
        self.nest, self.writer, self.group_size, self.at_once = nest, writer, target.group_size, at_once
        self.vectors, self.width = _item(nest)
        self.items = nest.task.root.size // (self.vectors * self.width)
        self.blocks = ceil_div(self.items, at_once * target.group_size)
        self.blocks_each = ceil_div(self.blocks, groups)
        self.me, self.lane = Index.of(Var("me", target.group_size)), Index.of(Var("lane", self.width, is_lane=True))

    def write(self) -> Footprint:
        writer, first = self.writer, f"round_number * {self.blocks_each}"
        writer.line("const int me = LOCAL_ID;")
        writer.line("AWAIT_INPUTS();")
        writer.line(writer.dialect.unroll(1))
        with writer.block(
            f"for (int block = {first}; block < min({first} + {self.blocks_each}, {self.blocks}); block++)"
        ):
            items = [self.me + i * self.group_size for i in range(self.at_once)]
            positions = [self._position(item, Index(j)) for item in items for j in range(self.vectors)]
            values = [writer.rounded(x, at, r) for each in positions for x, r, _, at in writer.results(each)]
            if self.vectors == 1:
                for position in positions:
                    writer.finish(position)
                return Footprint(ceil_div(self.blocks, self.blocks_each))
            # Through local memory, so that neighbouring work items store neighbouring vectors.
            buffer = local(next(writer.results(positions[0]))[1].dtype.name)
            for i, value in enumerate(values):
                vector = items[i // self.vectors] * self.vectors + i % self.vectors
                writer.store(buffer, vector * self.width + self.lane, value)
            writer.line("BARRIER();")
            for vector in (self.me + i * self.group_size for i in range(len(values))):
                ((_, region, address, _),) = writer.results(self._position(*divmod(vector, self.vectors)))
                writer.store(region, address, writer.load(buffer, vector * self.width + self.lane))
            writer.line("BARRIER();")
        nbytes = len(values) * self.group_size * self.width * buffer.dtype.itemsize
        return Footprint(ceil_div(self.blocks, self.blocks_each), nbytes)

    def _position(self, item: Index, vector: Index) -> Position:
        """Of a vector of one of the block's items. An item beyond the last repeats it."""
        item = (Index.of(Var("block", self.blocks)) * self.at_once * self.group_size + item).at_most(self.items - 1)
        row, first = divmod(item * self.vectors, self.nest.columns // self.width)
        return self.nest.position(row, (first + vector) * self.width + self.lane)


def plans(nest: Nest, target: Target) -> Iterator[Plan]:
    vectors, width = _item(nest)
    values = vectors * width
    for at_once in (1, 2, 4, 8):
        count, instructions = (
            at_once * values * target.group_size,
            at_once * (values * (nest.operations + 1) + ADDRESS_INSTRUCTIONS),
        )
        nbytes = count * sum(nest.stored_bytes)
        if at_once * values <= MOST_VALUES and (vectors == 1 or nbytes <= target.local_bytes):
            each = LATENCY + overlapped(
                INSTRUCTION * instructions, transfer(nbytes, target), storing(nbytes, SECTOR_BYTES)
            )
            yield Plan(Map, at_once, ceil_div(nest.task.root.size, count), COLD_INSTRUCTION * instructions, each)
