"""A task seen as a nest of loops: which axis becomes vectors, which shares loads, and in what order to reduce."""

import math

from kernels.compiler.codegen.weights import is_constant
from kernels.compiler.fusion import Task, accesses
from kernels.compiler.graph import Constant, Reduce, Tensor
from kernels.compiler.index import Var, counters
from kernels.compiler.memory import Memory, axis_order

MAX_WINDOW = 7


class Nest:
    def __init__(self, task: Task, memory: Memory) -> None:
        root = task.root
        self.task, self.shape = task, root.shape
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
        self.rows = 1 if self.row_axis is None else root.shape[self.row_axis]

        reduced = [axis for axis, size in enumerate(self.extent) if size > 1]
        self.reduced_axes = sorted(reduced, key=lambda axis: -strides[0].get(root.rank + axis, 0))
        self.reduced_sizes = [self.extent[axis] for axis in self.reduced_axes]
        self.depth = math.prod(self.extent)
        self.ends_in_window = len(reduced) > 1 and self.reduced_sizes[-1] <= MAX_WINDOW
        self.shares_input = len(strides) == 2 and self.column_axis not in strides[0]
        """All columns multiply the same values, as in a matrix product or a dense convolution."""
        self.is_linear_layer = self.shares_input and self.has_weights and sharing == axes

    @property
    def flops(self) -> int:
        return self.task.root.size * self.depth * len(self.operands)

    @property
    def name(self) -> str:
        rows = self.task.root.size // self.columns
        if self.shares_input:
            return f"product {rows}x{self.depth}x{self.columns}"
        if len(self.operands) == 2:
            return f"depthwise {rows}x{self.depth}x{self.columns}"
        return f"reduce {self.task.root.size}x{self.depth}" if self.operands else f"map {self.task.root.size}"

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
                for atom, weight in memory.regions[tensor].address(origin).terms.items():
                    if isinstance(atom, Var):
                        strides[axis_of[atom]] = abs(weight)
        return strides
