"""A task seen as a nest of loops: which axis becomes vectors, which shares loads, and in what order to reduce."""

import math
from collections import Counter
from functools import cached_property

from kernels.compiler.fusion import Task, accesses
from kernels.compiler.graph import Attention, Constant, Elementwise, Pad, Reduce, Tensor, View, is_constant
from kernels.compiler.index import Index, Position, Var, counters, unflatten, variables
from kernels.compiler.memory import Memory
from kernels.compiler.storage import axis_order

MAX_WINDOW = 7
# On a GPU, for the functions that take more than one.
INSTRUCTIONS = {"if_less": 2, "if_equal": 2, "divide": 2, "exp": 2, "elu": 5, "tanh": 2, "erf": 7, "gelu": 6}


class Nest:
    def __init__(self, task: Task, memory: Memory) -> None:
        root = task.root
        self.task, self.shape = task, root.shape
        self.expansion = Nest(task.expansion, memory) if task.expansion else None
        regions = [memory.regions.get(x) for x in task.computes] + [memory.outputs[x.output] for x in task.exports]
        self.stored_bytes = [region.dtype.itemsize for region in regions if region]
        """Of an element of each result that reaches memory."""
        self.stores_root = root in memory.regions or any(export.tensor is root for export in task.exports)
        self.operands = sorted(root.sources, key=is_constant) if isinstance(root, Reduce) else []
        self.extent = root.extent if isinstance(root, Reduce) else ()
        self.has_weights = len(self.operands) == 2 and is_constant(self.operands[1])
        strides = [self._strides(operand, memory) for operand in self.operands]

        axes = [axis for axis in axis_order(root) if root.shape[axis] > 1]
        self.column_axis = axes.pop() if axes else None
        self.outer_axes = axes
        sharing = [axis for axis in axes if len(strides) < 2 or axis not in strides[1]]
        self.row_axis = sharing[-1] if sharing else None
        self.columns = 1 if self.column_axis is None else root.shape[self.column_axis]
        self.all_rows = root.size // self.columns
        self.rows = 1 if self.row_axis is None else root.shape[self.row_axis]

        reduced = [axis for axis, size in enumerate(self.extent) if size > 1]
        self.reduced_axes = sorted(reduced, key=lambda axis: -strides[0].get(root.rank + axis, 0))
        self.reduced_sizes = [self.extent[axis] for axis in self.reduced_axes]
        self.depth_stride = strides[0].get(root.rank + self.reduced_axes[-1], 0) if reduced else 0
        self.depth = math.prod(self.extent)
        self.ends_in_window = len(reduced) > 1 and self.reduced_sizes[-1] <= MAX_WINDOW
        self.shares_input = len(strides) == 2 and self.column_axis not in strides[0]
        """All columns multiply the same values, as in a matrix product or a dense convolution."""
        self.is_linear_layer = self.shares_input and self.has_weights and sharing == axes

    @cached_property
    def touched(self) -> set[Tensor]:
        """The results, and all that lies between them and the root or memory."""
        task = self.task
        return {x for result in task.results for x, _ in accesses(result, counters(result.shape), task.reads)}

    @cached_property
    def operations(self) -> int:
        """Roughly, the instructions of element-wise work for each result."""
        functions = [x.function for x in self.touched if isinstance(x, Elementwise) and x not in self.task.reads]
        return sum(INSTRUCTIONS.get(function, 1) for function in functions)

    @property
    def widest_store(self) -> int:
        """The most results that a GPU's work item stores in one instruction."""
        return 16 // max(self.stored_bytes, default=4)

    def traffic(self, memory: Memory) -> int:
        """The bytes of inputs, state and intermediate results that the task reads or writes, each counted once."""
        task = self.task
        expressions = [y for x in task.results for y in (x.sources if isinstance(x, Reduce | Attention) else [x])]
        read: Counter[Tensor] = Counter()
        for x, origin in {access for y in expressions for access in accesses(y, counters(y.shape), task.reads)}:
            if x in task.reads and not isinstance(x, Constant):
                read[x] += math.prod(counter.size for counter in variables(origin))
        moved = [(min(count, x.size), memory.regions[x]) for x, count in read.items()]
        moved += [(x.size, memory.regions[x]) for x in task.computes if x in memory.regions]
        moved += [(export.tensor.size, memory.outputs[export.output]) for export in task.exports]
        earlier = self.expansion.traffic(memory) if self.expansion else 0
        return earlier + sum(count * region.dtype.itemsize for count, region in moved)

    @property
    def flops(self) -> int:
        if isinstance(root := self.task.root, Attention):
            return 2 * root.scores.size * (root.sources[0].shape[-1] + root.shape[-1])
        return root.size * self.depth * len(self.operands) + (self.expansion.flops if self.expansion else 0)

    @property
    def name(self) -> str:
        rows = self.all_rows
        if isinstance(root := self.task.root, Attention):
            return f"attention {rows}x{root.scores.shape[-1]}x{self.columns}"
        if self.task.keeps_rows:
            return f"rows {root.size}x{self.depth}"
        if self.shares_input:
            return f"product {rows}x{self.depth}x{self.columns}"
        if len(self.operands) == 2:
            return f"depthwise {rows}x{self.depth}x{self.columns}" + (
                f" of {self.expansion.name}" if self.expansion else ""
            )
        return f"reduce {self.task.root.size}x{self.depth}" if self.operands else f"map {self.task.root.size}"

    def position(self, row: Index, column: Index) -> Position:
        """Of a result, when all are seen as one matrix."""
        indices = dict(
            zip(self.outer_axes, unflatten(row, [self.shape[axis] for axis in self.outer_axes]), strict=True)
        )
        return tuple(
            column if axis == self.column_axis else indices.get(axis, Index()) for axis in range(len(self.shape))
        )

    def operand_position(self, row: Index, column: Index, depth: Index) -> Position:
        reduced = dict(zip(self.reduced_axes, unflatten(depth, self.reduced_sizes), strict=True))
        return self.position(row, column) + tuple(reduced.get(axis, Index()) for axis in range(len(self.extent)))

    def as_matrix(self, operand: Tensor, padded_depth: int) -> Tensor:
        """The operand by row, column and depth, with zeros beyond its own depth."""
        matrix = View(operand, (self.all_rows, self.columns, self.depth), lambda at: self.operand_position(*at))
        return Pad(matrix, (0, 0, 0), (0, 0, padded_depth - self.depth))

    @staticmethod
    def _strides(operand: Tensor, memory: Memory) -> dict[int, int]:
        """How far an operand moves through memory along each axis that it varies in."""
        position = counters(operand.shape)
        axis_of = {variable: axis for axis, index in enumerate(position) for variable in index.variables}
        strides: dict[int, int] = {}
        for tensor, origin in list(accesses(operand, position, memory.regions))[1:]:  # the first is the view itself
            for variable in (variable for index in origin for variable in index.variables):
                strides.setdefault(axis_of[variable], 0)
            if tensor in memory.regions and not isinstance(tensor, Constant):
                for atom, weight in memory.regions[tensor].unturned(origin).terms.items():
                    if isinstance(atom, Var):
                        strides[axis_of[atom]] = abs(weight)
        return strides
