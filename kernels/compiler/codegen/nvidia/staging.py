"""Brings factors to local memory or to registers, without converting them if their bytes can be taken as they lie."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernels.compiler.codegen.writer import Writer, local
from kernels.compiler.graph import Reshape, Tensor
from kernels.compiler.index import Guard, Index, Position, Var
from kernels.compiler.memory import Region

COPY_BYTES = 16
BANK_BYTES = 128  # span all banks of local memory
BANK_VECTORS = BANK_BYTES // COPY_BYTES
LOADS_AT_ONCE = 16  # vectors that a work item holds on their way to local memory


class Block(NamedTuple):
    """`lines` by `length` elements of a tensor, which go to `start + line * pitch + element` of a local region."""

    tensor: Tensor
    position: Callable[[Index, Index], Position]
    """Of a line's element."""
    lines: int
    length: int
    region: Region
    start: Index
    pitch: int
    is_gathered: bool = False
    """Neighbouring lines are closer in memory than a line's own elements."""
    is_swizzled: bool = False
    """Each line's vectors are shuffled so that eight lines' lie in different banks. Padding would slow the copies."""
    is_streamed: bool = False
    """It is read only once, and so should not push anything else out of the L2 cache."""

    @property
    def lane(self) -> Index:
        return Index.of(Var("lane", COPY_BYTES // self.region.dtype.itemsize, is_lane=True))

    def vector_position(self, line: Index, vector: Index) -> Position:
        return self.position(line, vector * (self.lane.high + 1) + self.lane)

    def place(self, writer: Writer, line: Index, vector: Index) -> Index:
        """Where a line's vector starts in the region."""
        width = self.lane.high + 1
        if self.is_swizzled:
            shuffled = math.gcd(self.pitch // width, BANK_VECTORS)
            group, own = divmod(vector, shuffled)
            twist = line // (BANK_VECTORS // shuffled) % shuffled
            vector = group * shuffled + Index.of(
                Var(f"(({writer.integer(own)}) ^ ({writer.integer(twist)}))", shuffled)
            )
        return self.start + line * self.pitch + vector * width


def weight_block(weights: Tensor, which: Index, count: int, region: Region, start: Index) -> Block:
    """One of the runs of `count` values that packed weights consist of."""
    return Block(Reshape(weights, [weights.size]), lambda _, i: (which * count + i,), 1, count, region, start, 0)


def is_copied(writer: Writer, block: Block) -> bool:
    """Whether the block can be copied without passing through registers."""
    width = block.lane.high + 1
    line, vector = Index.of(Var("line", block.lines)), Index.of(Var("vector", block.length // width))
    found = writer.locate(block.tensor, block.vector_position(line, vector))
    return found is not None and found[0].dtype == block.region.dtype and found[1].is_multiple_of(width)


def stage(writer: Writer, block: Block, group_size: int, part: int = 0, parts: int = 1, wanted: str = "true") -> None:
    """Writes one of several parts of the copy. It is complete after END_BATCH, AWAIT_BATCHES and a barrier."""
    width = block.lane.high + 1
    vectors, copied = block.length // width, is_copied(writer, block)
    if block.is_gathered and not copied:
        shares = [(line, vector, guard) for vector, line, guard in _shares(vectors, block.lines, group_size)]
    else:
        shares = list(_shares(block.lines, vectors, group_size))
    if copied:
        for line, vector, guard in shares[part::parts]:
            _copy(
                writer, block, line, vector, f"{wanted} && {writer.condition(guard)}" if guard[0].high >= 0 else wanted
            )
    elif part == 0:  # idle work items repeat another's share
        places = [(line.at_most(block.lines - 1), vector.at_most(vectors - 1)) for line, vector, _ in shares]
        with writer.block(f"if ({wanted})"):
            for first in range(0, len(places), LOADS_AT_ONCE):
                _convert(writer, block, places[first : first + LOADS_AT_ONCE])


def load_halves(writer: Writer, tensor: Tensor, position: Position, is_streamed: bool = False) -> list[str]:
    """A vector of two or four values, as pairs of halves in registers."""
    width, found = next(index.lane.size for index in position if index.lane), writer.locate(tensor, position)
    if found is None or found[0].dtype != np.float16 or not found[1].is_multiple_of(width):
        vector = writer.rounded(tensor, position, local("float16"))
        values = [writer.component(vector, lane).text for lane in range(width)]
        return [f"pair_of_halves({values[k]}, {values[k + 1]})" for k in range(0, width, 2)]
    region, address, guard = found
    name, pointer, word = f"halves{len(writer.lines)}", writer.pointer(region, address), {2: "uint", 4: "uint64"}[width]
    bits = f"load_streamed({pointer})" if is_streamed else f"*(const GLOBAL {word} *)({pointer})"
    writer.line(f"const {word} {name} = {writer.condition(guard)} ? {bits} : 0;")
    return [f"(uint)({name} >> {16 * k})" for k in range(0, width, 2)]


def _convert(writer: Writer, block: Block, places: list[tuple[Index, Index]]) -> None:
    values = [writer.rounded(block.tensor, block.vector_position(*place), block.region) for place in places]
    for (line, vector), value in zip(places, values, strict=True):
        writer.store(block.region, block.place(writer, line, vector) + block.lane, value)


def _shares(slow: int, fast: int, group_size: int) -> Iterator[tuple[Index, Index, Guard]]:
    """Covers a rectangle, so that a work item's places differ by constants. Each share has a guard."""
    me = Index.of(Var("me", group_size))
    if fast > group_size:
        for first in range(0, fast, group_size):
            yield from ((Index(i), me + first, (me + first - fast,)) for i in range(slow))
    else:
        for first in range(0, slow, step := group_size // fast):
            yield me // fast + first, me % fast, (me - min(step, slow - first) * fast,)


def _copy(writer: Writer, block: Block, line: Index, vector: Index, wanted: str) -> None:
    if not (found := writer.locate(block.tensor, block.vector_position(line, vector))):  # it is all padding
        with writer.block(f"if ({wanted})"):
            _convert(writer, block, [(line, vector)])
        return
    (region, address, present), place = found, block.place(writer, line, vector)
    to = f"{writer.pointer(block.region, place - place.constant)}, {place.constant * block.region.dtype.itemsize}"
    arguments = f"{to}, {writer.pointer(region, address)}, {wanted}"
    if present:
        writer.line(f"COPY_OR_ZERO({arguments}, {writer.condition(present)});")
    else:
        writer.line(f"{'COPY_STREAMED' if block.is_streamed else 'COPY'}({arguments});")
