"""Writes the OpenCL C that computes a tensor's element, or a vector of them where the position has a lane."""

import math
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from kernels.compiler.fusion import Task, accesses
from kernels.compiler.graph import Constant, Elementwise, Movement, Reduce, Tensor, reshaped
from kernels.compiler.index import Atom, Capped, Digit, Guard, Index, Lookup, Position, Var, substitute, unflatten
from kernels.compiler.memory import Memory, Region

C_TYPES = {"float32": "float", "float16": "ushort", "uint8": "uchar", "int8": "char", "bool": "uchar", "int32": "int"}
CACHE_LINE = 64
LARGEST_FLOAT = float(np.finfo(np.float32).max)
WIDTHS = (1, 2, 4, 8, 16)

_FUNCTIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "if_less": "{0} < {1} ? {2} : {3}",
    "if_equal": "{0} == {1} ? {2} : {3}",
    "max": "{0} < {1} || {1} != {1} ? {1} : {0}",  # unlike fmax, keeps a NaN
    "min": "{1} < {0} || {1} != {1} ? {1} : {0}",
    **{name: f"{name}_{{type}}({{0}})" for name in ("exp", "elu", "tanh", "erf")},  # see math.cl
}


class Value(NamedTuple):
    text: str
    width: int = 1

    def widened(self, width: int) -> str:
        return self.text if self.width == width else f"({vector_type(width)})({self.text})"

    def component(self, lane: int) -> "Value":
        return self if self.width == 1 else Value(f"{self.text}.s{lane:x}")


def vector_type(width: int, scalar: str = "float") -> str:
    return f"{scalar}{width}" if width > 1 else scalar


def literal(number: float) -> Value:
    if abs(number) <= LARGEST_FLOAT:
        return Value(f"{np.float32(number):.9e}f" if number % 1 or abs(number) > 1e6 else f"{number:.1f}f")
    return Value("NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY")


def formula(function: str, *arguments: Value) -> Value:
    width = max(argument.width for argument in arguments)
    texts = [argument.widened(width) for argument in arguments]
    template = _FUNCTIONS.get(function, f"{function}({', '.join(texts)})")
    return Value(template.format(*texts, type=vector_type(width)), width)


ZERO = literal(0)


class Writer:
    """The body of one task's function. A value is computed once in each scope."""

    def __init__(self, task: Task, memory: Memory) -> None:
        self.task, self.memory = task, memory
        self.lines: list[str] = []
        self.pointers: dict[Region, str] = {}
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._assumed: Guard = ()
        self._total = ZERO
        self._stored = {x for x in memory.regions if x not in task.computes and not isinstance(x, Constant)}

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self._known.maps) + text)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.line("}")

    @contextmanager
    def only_if(self, guard: Guard) -> Iterator[None]:
        outer, self._assumed = self._assumed, self._assumed + guard
        with self.block(f"if ({self.condition(guard)})"):
            yield
        self._assumed = outer

    def declare_digits(self, digits: Sequence[Var], counter: str) -> None:
        """Defines the digits from a C variable that counts through them, the last one fastest."""
        sizes = [digit.size for digit in digits]
        for digit, value in zip(digits, unflatten(Index.of(Var(counter, math.prod(sizes))), sizes), strict=True):
            if digit.size > 1:
                self.line(f"const int {digit.name} = {self.integer(value)};")

    def let(self, value: Value) -> Value:
        if value not in self._known:
            self._known[value] = Value(f"v{len(self.lines)}", value.width)
            self.line(f"const {vector_type(value.width)} {self._known[value].text} = {value.text};")
        return self._known[value]

    def integer(self, index: Index) -> str:
        terms = [self._atom(atom) + (f" * {weight}" if weight != 1 else "") for atom, weight in index.terms.items()]
        return " + ".join(terms + [str(index.constant)] * bool(index.constant or not terms)).replace("+ -", "- ")

    def condition(self, guard: Guard) -> str:
        return " && ".join(f"{self.integer(index - index.constant)} < {-index.constant}" for index in guard) or "1"

    def value(self, tensor: Tensor, position: Position, guard: Guard = ()) -> Value:
        """Where the guard fails, memory is not touched and the value is arbitrary."""
        key = (tensor, position, guard)
        if key not in self._known:
            self._known[key] = self._compute(tensor, position, guard)
        return self._known[key]

    def finish(self, position: Position, total: Value = ZERO) -> None:
        """Computes and stores the task's results at a position of its root, whose reduction came to `total`."""
        self._total = total
        for tensor, region, address, at in self._results(position):
            self._store(region, address, self.value(tensor, at))

    def load_early(self, position: Position, undefined: Sequence[Var], constants: bool) -> None:
        """Starts the plain loads that `finish` will need, constant or not, so that their latency is hidden."""
        for result, _, _, at in self._results(position):
            for tensor, origin in accesses(result, at, self._stored, through_branches=False):
                wanted = isinstance(tensor, Constant) if constants else tensor in self._stored
                if wanted and all(index.variables.isdisjoint(undefined) for index in origin):
                    self.value(tensor, origin)

    def prefetch_results(self, position: Position) -> None:
        """Asks for the cache lines that `finish` will write at a position without a lane."""
        for _, region, address, _ in self._results(position):
            self.line(f"PREFETCH_TO_WRITE({self._pointer(region, address)});")

    def prefetch_beyond(self, weights: Tensor, position: Position) -> None:
        """Asks for the weights that a later step will read, once for each cache line."""
        region = self.memory.regions[weights]
        if (address := region.address(position)).constant * region.dtype.itemsize % CACHE_LINE == 0:
            self.line(f"PREFETCH_BEYOND({self._pointer(region, address)});")

    def _results(self, position: Position) -> Iterator[tuple[Tensor, Region, Index, Position]]:
        task, memory = self.task, self.memory
        for tensor in filter(memory.regions.__contains__, task.computes):
            at = reshaped(position, task.root.shape, tensor.shape)
            yield tensor, memory.regions[tensor], memory.regions[tensor].address(at), at
        for output, tensor, address in task.exports:
            at = reshaped(position, task.root.shape, tensor.shape)
            yield tensor, memory.outputs[output], address(at), at

    def _compute(self, tensor: Tensor, position: Position, guard: Guard) -> Value:
        if isinstance(tensor, Constant) and tensor.size == 1:
            return literal(float(tensor.array.item()))
        if isinstance(tensor, Constant) or tensor in self._stored:
            region = self.memory.constant(tensor) if isinstance(tensor, Constant) else self.memory.regions[tensor]
            return self._load(region, region.address(position), guard)
        if isinstance(tensor, Elementwise):
            return self.let(formula(tensor.function, *(self.value(x, position, guard) for x in tensor.sources)))
        if isinstance(tensor, Movement):
            return self._choose(tensor, position, guard)
        assert isinstance(tensor, Reduce) and tensor is self.task.root
        return self._total

    def _choose(self, tensor: Movement, position: Position, guard: Guard) -> Value:
        *alternatives, last = tensor.branches(position)
        # An index is negative exactly when its quotient is, and the quotient is often the same for all lanes.
        tests = [tuple(i // i.lane.size if i.lane else i for i in branch.guard) for branch in alternatives]
        if lane := next((index.lane for test in tests for index in test if index.lane), None):
            return self._vector([self.value(tensor, substitute(position, {lane: i}), guard) for i in range(lane.size)])
        result = self.value(last.source, last.position, guard)
        for branch, test in zip(alternatives, tests, strict=True):
            inner = guard + tuple(index for index in test if index not in self._assumed)
            chosen = self.value(branch.source, branch.position, inner)
            if inner == guard:
                return chosen
            if result == ZERO and ("zero unless", inner, chosen) in self._known:
                result = chosen
            else:
                width = max(chosen.width, result.width)
                result = self.let(
                    Value(f"{self.condition(inner)} ? {chosen.widened(width)} : {result.widened(width)}", width)
                )
        return result

    def _vector(self, components: Sequence[Value]) -> Value:
        width = len(components)
        return self.let(Value(f"({vector_type(width)})({', '.join(value.text for value in components)})", width))

    def _load(self, region: Region, address: Index, guard: Guard) -> Value:
        lane = address.lane
        if lane is None or (address - Index.of(lane)).lane is None:
            value = self._load_run(
                region, address.substitute({lane: 0}) if lane else address, lane.size if lane else 1, guard
            )
        else:
            addresses = [address.substitute({lane: i}) for i in range(lane.size)]
            steps = [each - addresses[0] for each in addresses]
            span = max(step.high for step in steps) + 1
            if span in WIDTHS[1:] and all(step.low == step.high >= 0 for step in steps):
                run = self._load_run(region, addresses[0], span, guard)
                value = self.let(Value(f"{run.text}.s{''.join(f'{step.low:x}' for step in steps)}", lane.size))
            else:
                value = self._vector([self._load_run(region, each, 1, guard) for each in addresses])
        self._known["zero unless", guard, value] = value
        return value

    def _load_run(self, region: Region, address: Index, width: int, guard: Guard) -> Value:
        """Only the load itself is conditional, so that a GPU predicates it and keeps many in flight."""
        pointer, kind = self._pointer(region, address), vector_type(width, C_TYPES[region.dtype.name])
        text = (
            f"*(const global {kind} *)({pointer})" if address.is_multiple_of(width) else f"vload{width}(0, {pointer})"
        )
        if guard:
            text = f"{self.condition(guard)} ? {text} : ({kind})(0)"
        if region.dtype != np.float32:
            text = f"{'from_half' if region.dtype == np.float16 else 'convert'}_{vector_type(width)}({text})"
        return self.let(Value(text, width))

    def _store(self, region: Region, address: Index, value: Value) -> None:
        lane, width = address.lane, 1
        if lane and (address - Index.of(lane)).lane:
            for i in range(lane.size):
                self._store(region, address.substitute({lane: i}), value.component(i))
            return
        if lane:
            address, width = address - Index.of(lane), lane.size
        pointer, kind = self._pointer(region, address), vector_type(width, C_TYPES[region.dtype.name])
        text = value.widened(width)
        if region.dtype != np.float32:
            text = f"to_half_{vector_type(width)}({text})" if region.dtype == np.float16 else f"convert_{kind}({text})"
        aligned = address.is_multiple_of(width)
        self.line(f"*(global {kind} *)({pointer}) = {text};" if aligned else f"vstore{width}({text}, 0, {pointer});")

    def _pointer(self, region: Region, address: Index) -> str:
        """The constant is added to the pointer, where the hardware adds it for nothing."""
        name = self.pointers.setdefault(region, f"p{len(self.pointers)}")
        moving = f" + ({self.integer(address - address.constant)})" if address.terms else ""
        return name + moving + (f" + {address.constant}" if address.constant else "")

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Var():
                return atom.name
            case Capped():
                return f"min({self.integer(atom.of)}, {atom.size - 1})"
            case Lookup():
                return f"(*({self._pointer(self.memory.constant(atom.table, np.int32), atom.of)}))"
            case Digit():
                arithmetic = f" / {atom.step}" * (atom.step > 1) + f" % {atom.size}" * atom.wraps
                return f"(int)((uint)({self.integer(atom.of)}){arithmetic})"
