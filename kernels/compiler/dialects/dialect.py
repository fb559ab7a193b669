"""What a language must say for the generated code.

That code is the C which OpenCL C, CUDA C++ and GLSL share, with arithmetic on vectors. The rest comes from a Dialect's
methods, and from these macros in its prelude:

    INLINE, PRECISE                            qualify a function, and a result that is computed exactly as written
    LOCAL_ID, GROUP_ID, BARRIER()              ints, and a barrier for the group's local memory
    CAST(type, x), SPLAT(type, x)              convert a scalar, and fill a vector with one
    IF_LESS(a, b, then, otherwise), IF_EQUAL   select, component by component
    LOAD_BYTE(buffer, i), LOAD_FLOAT(buffer, i)
    FOR_EACH_WIDTH(DEFINE)                     DEFINE(type) for every type of float
    QUICK_EXP(type, x), QUICK_DIVIDE(type, a, b)  to about 2e-7; see math.c
    QUICK_TANH(type, x)                        only where it is one instruction
    SHUFFLE_XOR(x, mask)                       another work item's x, if the target has the feature "shuffle"
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.resources import files
from textwrap import indent
from typing import ClassVar, NamedTuple

C_TYPES = {"float32": "float", "float16": "ushort", "uint8": "uchar", "int8": "char", "bool": "uchar", "int32": "int"}
READ_ONLY_SPACES = ("constants", "state")
LOCAL = "scratch"  # the name of local memory, and of its space
AS_IMAGE = "_image"  # ends the space of a region that is read as an image, four elements to a texel


class Address(NamedTuple):
    """An element of a region, which a task's function knows by the parameter `region`."""

    region: str
    space: str
    dtype: str
    varying: str
    """The part of its index that varies, or nothing."""
    offset: int


class Kernel(NamedTuple):
    name: str
    buffers: Mapping[str, bool]
    """Whether each is written."""
    integers: Sequence[str]
    group_size: int
    local_bytes: int
    body: str
    functions: Sequence[str] = ()
    """The tasks that it calls. Other kernels may list the same."""
    images: Sequence[tuple[str, str]] = ()
    """Buffers that it also takes as images, after its integers, each with the type of the elements."""


class Dialect(ABC):
    prelude: ClassVar[str]
    widest: ClassVar[int] = 16
    """The most components that a vector may have."""
    longest_kernel: ClassVar[int] = 900_000
    """Characters of a resident kernel. NVIDIA's assembler takes time that grows with the square of the length."""
    functions: ClassVar[Mapping[str, str]] = {
        "add": "{0} + {1}",
        "subtract": "{0} - {1}",
        "multiply": "{0} * {1}",
        "divide": "DIVIDE({type}, {0}, {1})",
        "if_less": "IF_LESS({0}, {1}, {2}, {3})",
        "if_equal": "IF_EQUAL({0}, {1}, {2}, {3})",
        **{name: f"{name}_{{type}}({{0}})" for name in ("exp", "elu", "tanh", "erf", "gelu")},
        **{name: f"{name}_{{type}}({{0}}, {{1}})" for name in ("max", "min")},
    }
    """Any other function has C's name for it."""

    def vector_type(self, width: int, scalar: str = "float") -> str:
        return f"{scalar}{width}" if width > 1 else scalar

    def vector(self, components: Sequence[str], scalar: str = "float") -> str:
        return f"{self.vector_type(len(components), scalar)}({', '.join(components)})"

    def component(self, vector: str, index: int, width: int) -> str:
        return f"{vector}[{index}]" if width > 1 else vector

    def shuffled(self, vector: str, indices: Sequence[int], width: int) -> str:
        return self.vector([self.component(vector, index, width) for index in indices])

    def converted(self, vector: str, width: int, scalar: str) -> str:
        """Between "float" and "half", for a target with the feature "float16"."""
        return f"{self.vector_type(width, scalar)}({vector})"

    def unroll(self, times: int) -> str:
        """The line before a loop that is to be unrolled so many times, or wholly for 0."""
        return f"#pragma unroll {times or ''}".rstrip()

    @abstractmethod
    def float_bits(self, vector: str, width: int) -> str:
        """Floats reinterpreted as ints."""

    @abstractmethod
    def load(self, address: Address, width: int, aligned: bool, condition: str = "") -> str:
        """`width` neighbours as floats, or one int. Where the condition fails, zeros, and memory is not touched."""

    @abstractmethod
    def store(self, address: Address, width: int, aligned: bool, value: str) -> str:
        """The statement that stores floats as the address's type."""

    @abstractmethod
    def store_bytes(self, buffer: str, offset: str, ints: str, width: int) -> str:
        """Stores each int's lowest byte, at a multiple of `width`."""

    @abstractmethod
    def parameter(self, name: str, space: str, dtype: str) -> str:
        """Declares the parameter by which a task's function is given a region."""

    @abstractmethod
    def argument(self, space: str, dtype: str, start: int) -> str:
        """What a kernel passes for the region at this byte of a buffer."""

    @abstractmethod
    def kernel(self, kernel: Kernel) -> str: ...

    def module(self, definitions: Mapping[str, object], functions: Sequence[str], kernels: Sequence[Kernel]) -> str:
        """The whole source that a driver builds."""
        tasks = dict.fromkeys(function for kernel in kernels for function in kernel.functions)
        return "\n".join([self.opening(definitions), *functions, *tasks, *map(self.kernel, kernels)])

    def opening(self, definitions: Mapping[str, object]) -> str:
        return "".join(f"#define {name} {value}\n" for name, value in definitions.items()) + library(self.prelude)


class PointerDialect(Dialect):
    """For the languages in which a region is a pointer."""

    def pointer(self, address: Address) -> str:
        """The constant is added last, where the hardware adds it for nothing."""
        base = f"(LOCAL {C_TYPES[address.dtype]} *){LOCAL}" if address.space == LOCAL else address.region
        return base + f" + ({address.varying})" * bool(address.varying) + f" + {address.offset}" * bool(address.offset)

    def parameter(self, name: str, space: str, dtype: str) -> str:
        return f"{_pointer_type(space, dtype)}UNALIASED {name}"

    def argument(self, space: str, dtype: str, start: int) -> str:
        return f"({_pointer_type(space, dtype)})({space} + {start})"

    def kernel_parameters(self, kernel: Kernel) -> str:
        buffers = [f"{'const ' * (not written)}GLOBAL uchar *{name}" for name, written in kernel.buffers.items()]
        return ", ".join(buffers + [f"const int {name}" for name in kernel.integers])


def library(name: str) -> str:
    """A source file of this folder."""
    return files(__package__).joinpath(name).read_text()


def braced(body: str) -> str:
    return f"{{\n{indent(body, '    ')}\n}}"


def _pointer_type(space: str, dtype: str) -> str:
    return f"{'const ' * (space in READ_ONLY_SPACES)}GLOBAL {C_TYPES[dtype]} *"
