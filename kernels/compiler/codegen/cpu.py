"""A task on a CPU core: wide vectors, and as many sums as its registers hold."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack

from kernels.compiler.codegen.loops import Loops, Tiling
from kernels.compiler.codegen.nest import Nest
from kernels.compiler.codegen.writer import Footprint, Writer
from kernels.compiler.fusion import accesses
from kernels.compiler.graph import Constant, Elementwise, Pad
from kernels.compiler.index import Guard, Var, substitute
from kernels.target import Target, ceil_div, floor_power_of_two

CACHE_LINE, PAGE = 64, 4096  # bytes
SMALL_IMAGE = 128  # pixels; below this, cores divide a layer by channels, and so each reads only its own weights
MOST_ROWS, MOST_VECTORS = 16, 8

# The cost model, in issue slots.
SUMS_IN_FLIGHT = 8  # with fewer, a core waits for the last multiply-add
WEIGHT_LOAD = 1.5  # it comes from further away than an input, and is widened
LOAD_PRESSURE = 0.1  # of two blocks that are equally fast on paper, the one that loads less wins
BLOCK_OVERHEAD = 40


def cpu_tiling(nest: Nest, target: Target) -> Tiling:
    lanes = min(target.lanes, floor_power_of_two(nest.columns))
    columns = ceil_div(nest.columns, lanes)
    if len(nest.operands) == nest.depth == 1:  # a copy, which a larger block would only make slower to compile
        return Tiling(lanes, neighbours=columns)
    window = nest.reduced_sizes[-1] if nest.ends_in_window else 1

    def fits(shape: tuple[int, int]) -> bool:
        rows, vectors = shape
        weights = window * vectors if rows > 1 else 1
        return not nest.operands or rows * vectors + weights + window + 1 <= target.registers

    def cost(shape: tuple[int, int]) -> float:
        rows, vectors = shape
        inputs = (rows + window - 1) * (1 if nest.shares_input else vectors)
        loads, products = inputs + WEIGHT_LOAD * window * vectors, rows * vectors * window
        step = max(products, loads, SUMS_IN_FLIGHT * window) + LOAD_PRESSURE * loads
        return ceil_div(nest.rows, rows) * ceil_div(columns, vectors) * (step * nest.depth / window + BLOCK_OVERHEAD)

    shapes = itertools.product(range(1, min(nest.rows, MOST_ROWS) + 1), range(1, min(columns, MOST_VECTORS) + 1))
    rows, vectors = min(filter(fits, shapes), key=cost)
    by_channel = nest.has_weights and nest.task.root.size // nest.columns < SMALL_IMAGE
    return Tiling(lanes, rows, vectors, 1 if by_channel else ceil_div(columns, vectors), int(nest.ends_in_window))


class CpuLoops(Loops):
    def __init__(self, nest: Nest, writer: Writer, target: Target, groups: int) -> None:
        super().__init__(nest, writer, target, cpu_tiling(nest, target))
        self._prefetches = target.schedule == "workers"  # only that schedule's library has the instruction

    def write(self) -> Footprint:
        """One block a round: around a loop over blocks, the activation's constants would take the sums' registers."""
        self.writer.declare_digits(self.blocks, "round_number")
        if self._prefetches and self.operands:
            self._prefetch_results()
        self.finish(self.reduce(), unroll=1)  # writing it out would multiply the time to compile, and gain nothing
        return Footprint(self.block_count)

    def weight_order(self) -> Sequence[Var]:
        """A core streams through weights of its own."""
        return self.blocks + self.looped + self.unrolled

    def open_loops(self, loops: ExitStack) -> None:
        defined, padding = set(self.blocks), self._zero_padding()
        for loop in self.looped:
            loops.enter_context(self.writer.loop(loop, unroll=1))
            defined.add(loop)
            if guard := tuple(index for index in padding if loop in index.variables and index.variables <= defined):
                loops.enter_context(self.writer.only_if(guard))
        if self._prefetches and self.nest.is_linear_layer:
            self._prefetch_weights()
            self._prefetch_next_plane()

    def _prefetch_results(self) -> None:
        """Another core may hold the cache lines that the block will write."""
        for row, vector in itertools.product(range(self.row.size), range(self.vector.size)):
            position = substitute(self.position, {self.row: row, self.vector: vector, self.lane: 0})
            for _, region, address, _ in self.writer.results(position):
                self.writer.line(f"PREFETCH_TO_WRITE({self.writer.pointer(region, address)});")

    def _prefetch_weights(self) -> None:
        """Asks for the weights that a later step will read, once for each cache line."""
        weights, position = self.operands[1]
        region = self.writer.memory.regions[weights]
        for values in (values for values in self.steps() if values[self.row] == 0):
            address = region.address(substitute(position, values | {self.lane: 0}))
            if address.constant * region.dtype.itemsize % CACHE_LINE == 0:
                self.writer.line(f"PREFETCH_BEYOND({self.writer.pointer(region, address)});")

    def _prefetch_next_plane(self) -> None:
        """A picture's channels lie pages apart, where the processor does not guess that they are read in turn."""
        regions, (operand, position) = self.writer.memory.regions, self.operands[0]
        for tensor, origin in accesses(operand, position, regions):
            if self.looped and tensor in regions and not isinstance(tensor, Constant):
                region, channel = regions[tensor], self.looped[0]
                address, size = region.address(origin), region.dtype.itemsize
                if (step := address.terms.get(channel, 0)) * size >= PAGE:
                    reads = [address.substitute(values) + step for values in self.steps()]
                    for read in [
                        *{read.constant * size // CACHE_LINE: read for read in reads[::-1]}.values(),
                        reads[-1],
                    ]:
                        self.writer.line(f"PREFETCH({self.writer.pointer(region, read)});")

    def _zero_padding(self) -> Guard:
        """Where this fails, a convolution reads only zeros: such rows of its window are skipped whole."""
        if len(self.operands) == 2:
            for tensor, position in accesses(*self.operands[0], self.writer.memory.regions, through_branches=False):
                if isinstance(tensor, Elementwise):  # which may turn a zero into something else
                    break
                if isinstance(tensor, Pad) and isinstance(fill := tensor.sources[1], Constant) and fill.array == 0:
                    return tensor.branches(position)[0].guard
        return ()
