"""Writes the code that computes a tensor's element, or a vector of them where the position has a lane."""

import dataclasses
import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np

from kernels.compiler.dialects import AS_IMAGE, LOCAL, Address, Dialect, PointerDialect
from kernels.compiler.fusion import Task, accesses
from kernels.compiler.graph import Attention, Constant, Elementwise, Movement, Reduce, Tensor
from kernels.compiler.index import Atom, Capped, Digit, Guard, Index, Lookup, Position, Var, substitute, unflatten
from kernels.compiler.memory import Memory, Region, Spare
from kernels.program import TEXEL_BYTES

LARGEST_FLOAT = float(np.finfo(np.float32).max)
WIDTHS = (2, 4, 8, 16)


class Footprint(NamedTuple):
    """A task's function does one of its rounds, with this much local memory."""

    rounds: int
    local_bytes: int = 0


class Form(Protocol):
    """One way to write a task's function."""

    def write(self) -> Footprint: ...


class Value(NamedTuple):
    text: str
    width: int = 1


def literal(number: float) -> Value:
    if abs(number) <= LARGEST_FLOAT:
        return Value(f"{np.float32(number):.9e}f" if number % 1 or abs(number) > 1e6 else f"{number:.1f}f")
    return Value("NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY")


ZERO = literal(0)
KEEPING_MAGNITUDE = {"add", "subtract", "elu", "gelu", "if_less", "max", "min"}
NUDGE = literal(0.75 * 2**-24)  # rounds to the least float16


class Writer:
    """The body of one task's function. A value is computed once in each scope."""

    def __init__(self, task: Task, memory: Memory, dialect: Dialect) -> None:
        self.task, self.memory, self.dialect = task, memory, dialect
        self.lines: list[str] = []
        self.parameters: dict[Region, str] = {}
        self.image_spaces: Sequence[str] = ()
        """The buffers from which whole texels are read as images."""
        self._images: dict[Region, Region] = {}
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._assumed: Guard = ()
        self.totals: dict[Tensor, Value] = {}
        """What each of the task's reductions came to."""
        self._stored = {x for x in task.reads if not isinstance(x, Constant)}

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self._known.maps) + text)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.line("}")

    @contextmanager
    def loop(self, counter: Var, unroll: int | None) -> Iterator[None]:
        """Unrolled so many times, or wholly for 0, or as the driver's compiler sees fit for None."""
        if unroll is not None:
            self.line(self.dialect.unroll(unroll))
        with self.block(f"for (int {counter.name} = 0; {counter.name} < {counter.size}; {counter.name}++)"):
            yield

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
            self.line(f"const {self.dialect.vector_type(value.width)} {self._known[value].text} = {value.text};")
        return self._known[value]

    def variable(self, name: str, start: Value, width: int) -> Value:
        self.line(f"{self.dialect.vector_type(width)} {name} = {self.widened(start, width)};")
        return Value(name, width)

    def widened(self, value: Value, width: int) -> str:
        return value.text if value.width == width else f"SPLAT({self.dialect.vector_type(width)}, {value.text})"

    def component(self, value: Value, lane: int) -> Value:
        return Value(self.dialect.component(value.text, lane, value.width))

    def vector(self, components: Sequence[Value]) -> Value:
        texts = [value.text for value in components]
        return self.let(Value(self.dialect.vector(texts), len(texts)))

    def formula(self, function: str, *arguments: Value) -> Value:
        width = max(argument.width for argument in arguments)
        texts = [self.widened(argument, width) for argument in arguments]
        template = self.dialect.functions.get(function, f"{function}({', '.join(texts)})")
        return Value(template.format(*texts, type=self.dialect.vector_type(width)), width)

    def integer(self, index: Index) -> str:
        terms = [self._atom(atom) + (f" * {weight}" if weight != 1 else "") for atom, weight in index.terms.items()]
        return " + ".join(terms + [str(index.constant)] * bool(index.constant or not terms)).replace("+ -", "- ")

    def condition(self, guard: Guard) -> str:
        return " && ".join(f"{self.integer(index - index.constant)} < {-index.constant}" for index in guard) or "true"

    def value(self, tensor: Tensor, position: Position, guard: Guard = ()) -> Value:
        """Where the guard fails, memory is not touched and the value is arbitrary."""
        key = (tensor, position, guard)
        if key not in self._known:
            self._known[key] = self._compute(tensor, position, guard)
        return self._known[key]

    def finish(self, position: Position, total: Value = ZERO) -> None:
        """Computes and stores the task's results at a position of its root, whose reduction came to `total`."""
        self.take_total(self.task, total)
        for tensor, region, address, at in self.results(position):
            self.store(region, address, self.rounded(tensor, at, region))

    def take_total(self, task: Task, total: Value) -> None:
        """What the root's reduction came to, for the values that are asked for next."""
        for lane in range(total.width * task.is_narrowed):  # before an activation can hide an infinity
            self.line(f"NOTE_SUM({self.component(total, lane).text});")
        if isinstance(task.root, Reduce | Attention):
            self.totals[task.root] = total

    def rounded(self, tensor: Tensor, position: Position, region: Region) -> Value:
        """A value on its way to a region. Where that narrows it to float16, only a vector of zeros becomes zeros."""
        value = self.value(tensor, position)
        is_narrowed = tensor.dtype == np.float32 and region.dtype == np.float16
        if not is_narrowed or region in self.memory.outputs.values() or self._follows_sums(tensor, position):
            return value
        first, *others = components = [self.component(value, lane) for lane in range(value.width)]
        bits = " | ".join(self.dialect.float_bits(each.text, 1) for each in components)
        return self.vector([Value(f"{first.text} + (({bits}) & 0x7fffffff ? {NUDGE.text} : 0.0f)"), *others])

    def _follows_sums(self, tensor: Tensor, position: Position) -> bool:
        """Whether it is as large as this task's sums, which are watched, or else zero."""
        touched = [x for x, _ in accesses(tensor, position, self._stored) if x not in self._stored]
        functions = {x.function for x in touched if isinstance(x, Elementwise)}
        watched = (task.root for task in (self.task, self.task.expansion) if task and task.is_narrowed)
        return any(root in touched for root in watched) and functions <= KEEPING_MAGNITUDE

    def load_early(self, position: Position, undefined: Sequence[Var], constants: bool) -> None:
        """Starts the plain loads that `finish` will need, constant or not, so that their latency is hidden."""
        for result, _, _, at in self.results(position):
            self.load_operands(result, at, undefined, constants)

    def load_operands(self, result: Tensor, position: Position, undefined: Sequence[Var], constants: bool) -> None:
        for tensor, origin in accesses(result, position, self._stored, through_branches=False):
            wanted = isinstance(tensor, Constant) if constants else tensor in self._stored
            if wanted and all(index.variables.isdisjoint(undefined) for index in origin):
                self.value(tensor, origin)

    def address(self, region: Region, index: Index) -> Address:
        moving = self.integer(index - index.constant) if index.terms else ""
        if region.space == LOCAL:
            return Address(
                LOCAL, LOCAL, region.dtype.name, moving, index.constant + region.start // region.dtype.itemsize
            )
        if region.spare and region not in self.parameters:
            self._declare(region.spare)
        name = self.parameters.setdefault(region, f"p{len(self.parameters)}")
        return Address(name, region.space, region.dtype.name, moving, index.constant)

    def pointer(self, region: Region, index: Index) -> str:
        """For the instructions that only devices with pointers have."""
        assert isinstance(self.dialect, PointerDialect)
        return self.dialect.pointer(self.address(region, index))

    def load(self, region: Region, address: Index, guard: Guard = ()) -> Value:
        lane = address.lane
        if lane is None:
            value = self._load_run(region, address, 1, guard)
        elif (address - Index.of(lane)).lane is None:
            value = self._load_run(region, address - Index.of(lane), lane.size, guard)
        else:
            addresses = [address.substitute({lane: i}) for i in range(lane.size)]
            steps = [each - addresses[0] for each in addresses]
            span = max(step.high for step in steps) + 1
            if span in WIDTHS and span <= self.dialect.widest and all(step.low == step.high >= 0 for step in steps):
                run = self._load_run(region, addresses[0], span, guard)
                value = self.let(Value(self.dialect.shuffled(run.text, [step.low for step in steps], span), lane.size))
            else:
                value = self.vector([self._load_run(region, each, 1, guard) for each in addresses])
        self._known["zero unless", guard, value] = value
        return value

    def store(self, region: Region, address: Index, value: Value) -> None:
        lane, width = address.lane, 1
        if lane and (address - Index.of(lane)).lane:
            for i in range(lane.size):
                self.store(region, address.substitute({lane: i}), self.component(value, i))
            return
        if lane:
            address, width = address - Index.of(lane), lane.size
        aligned = address.is_multiple_of(width)
        self.line(self.dialect.store(self.address(region, address), width, aligned, self.widened(value, width)))

    def results(self, position: Position) -> Iterator[tuple[Tensor, Region, Index, Position]]:
        """Each tensor that is stored at a position of the root, with its region, address and own position.

        A position that goes on into the reduced axis gives instead the tensors that are as large as the rows.
        """
        task, memory = self.task, self.memory
        stored: list[tuple[Tensor, Region, Callable[[Position], Index]]]
        stored = [(x, memory.regions[x], memory.regions[x].address) for x in task.computes if x in memory.regions]
        stored += [(x, memory.outputs[output], address) for output, x, address in task.exports]
        for tensor, region, address in stored:
            if (tensor.size == task.root.size) == (len(position) == task.root.rank):
                at = task.position(tensor, position)
                yield tensor, region, region.origin + address(at), at

    def locate(self, tensor: Tensor, position: Position) -> tuple[Region, Index, Guard] | None:
        """Where a vector lies, if it is neighbours in memory wherever the guard holds, and zeros elsewhere."""
        guard: Guard = ()
        while isinstance(tensor, Movement):
            taken, *others = tensor.branches(position)
            if not all(isinstance(x, Constant) and not x.array.any() for _, x, _ in others):
                return None
            guard += _for_all_lanes(taken.guard) if others else ()
            _, tensor, position = taken
        if not (isinstance(tensor, Constant) or tensor in self._stored) or any(index.lane for index in guard):
            return None
        region = self.memory.constant(tensor) if isinstance(tensor, Constant) else self.memory.regions[tensor]
        address = region.address(position)
        if address.lane is None or (start := address - Index.of(address.lane)).lane:
            return None
        return region, start, guard

    def _declare(self, spare: Spare) -> None:
        """At the top of the function, so that no loop loads it."""
        loaded = self.dialect.load(self.address(spare.counters, Index(spare.counter)), 1, True)
        if (line := f"    const int {spare.slot.name} = {loaded};") not in self.lines:
            self.lines.insert(0, line)

    def _compute(self, tensor: Tensor, position: Position, guard: Guard) -> Value:
        if isinstance(tensor, Constant) and tensor.size == 1:
            return literal(float(tensor.array.item()))
        if isinstance(tensor, Constant) or tensor in self._stored:
            region = (
                self.memory.constant(tensor, bool if tensor.dtype == bool else np.float32)
                if isinstance(tensor, Constant)
                else self.memory.regions[tensor]
            )
            return self.load(region, region.address(position), guard)
        if isinstance(tensor, Elementwise):
            return self.let(self.formula(tensor.function, *(self.value(x, position, guard) for x in tensor.sources)))
        if isinstance(tensor, Movement):
            return self._choose(tensor, position, guard)
        return self.totals[tensor]

    def _choose(self, tensor: Movement, position: Position, guard: Guard) -> Value:
        *alternatives, last = tensor.branches(position)
        tests = [_for_all_lanes(branch.guard) for branch in alternatives]
        if lane := next((index.lane for test in tests for index in test if index.lane), None):
            return self.vector([self.value(tensor, substitute(position, {lane: i}), guard) for i in range(lane.size)])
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
                choice = f"{self.condition(inner)} ? {self.widened(chosen, width)} : {self.widened(result, width)}"
                result = self.let(Value(choice, width))
        return result

    def _load_run(self, region: Region, address: Index, width: int, guard: Guard) -> Value:
        condition = self.condition(guard) if guard else ""
        is_texel = width == 4 and address.is_multiple_of(4) and region.dtype.name in TEXEL_BYTES
        if is_texel and region.space in self.image_spaces:
            region = self._images.setdefault(region, dataclasses.replace(region, space=region.space + AS_IMAGE))
        text = self.dialect.load(self.address(region, address), width, address.is_multiple_of(width), condition)
        return self.let(Value(text, width))

    def _atom(self, atom: Atom) -> str:
        match atom:
            case Var():
                return atom.name
            case Capped():
                return f"min({self.integer(atom.of)}, {atom.size - 1})"
            case Lookup():
                entry, size = atom.of, atom.table.values.size
                if entry.low < 0 or entry.high >= size:  # an address is worked out even where its guard fails
                    entry = Index.of(Var(f"CAST(int, min(CAST(uint, {self.integer(entry)}), {size - 1}u))", size))
                return f"({self.dialect.load(self.address(self.memory.table(atom.table), entry), 1, True)})"
            case Digit():  # unsigned division by a constant takes fewer instructions
                arithmetic = f" / {atom.step}u" * (atom.step > 1) + f" % {atom.size}u" * atom.wraps
                return f"CAST(int, CAST(uint, {self.integer(atom.of)}){arithmetic})"


def _for_all_lanes(guard: Guard) -> Guard:
    """An index is negative exactly when its quotient is, and the quotient is often the same for all lanes."""
    return tuple(index // index.lane.size if index.lane else index for index in guard)


def local(dtype: str = "float32", start: int = 0) -> Region:
    """The group's local memory from this byte on, as elements of one type."""
    return Region(LOCAL, start, np.dtype(dtype), (), ())
