"""The meaning of each ONNX operator, written once, in terms of the primitive tensors."""

from kernels.compiler.operators import elementwise, linear, movement, reduction, windows
from kernels.compiler.operators.call import OPERATORS, Call

__all__ = ["OPERATORS", "Call", "elementwise", "linear", "movement", "reduction", "windows"]
