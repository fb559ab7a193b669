"""Integer arithmetic on tensor positions, simplified as it is built.

Every variable has a known range, so most of the divisions and remainders that reshapes bring cancel out. What is left
tells the code generator which accesses are contiguous or aligned, and which bounds checks can never fail.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt


class Var(NamedTuple):
    """A counter from 0 to size - 1. A lane takes all its values at once, as the components of a vector."""

    name: str
    size: int
    is_lane: bool = False


class Digit(NamedTuple):
    """`of // step % size`, where `of` is never negative."""

    of: Index
    step: int
    size: int

    @property
    def wraps(self) -> bool:
        return self.of.high // self.step >= self.size


class Capped(NamedTuple):
    """`min(of, size - 1)`, where `of` is never negative."""

    of: Index
    size: int


@dataclass(frozen=True, eq=False)
class Table:
    values: npt.NDArray[np.int32]


class Lookup(NamedTuple):
    """`table[of]`, a value from 0 to size - 1."""

    of: Index
    table: Table
    size: int


Atom = Var | Digit | Capped | Lookup


class Index:
    """A constant plus a weighted sum of atoms."""

    def __init__(self, constant: int = 0, terms: Iterable[tuple[Atom, int]] = ()) -> None:
        merged: dict[Atom, int] = {}
        for atom, weight in terms:
            if atom.size > 1:
                merged[atom] = merged.get(atom, 0) + int(weight)
        if 0 in merged.values():
            merged = {atom: weight for atom, weight in merged.items() if weight}
        self.constant, self.terms, self._hash = int(constant), merged, 0

    def __hash__(self) -> int:
        self._hash = self._hash or hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __repr__(self) -> str:
        return f"Index({self.constant}, {list(self.terms.items())})"

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index(0, [(atom, 1)])

    @cached_property
    def low(self) -> int:
        return self.constant + sum(min(weight, 0) * (atom.size - 1) for atom, weight in self.terms.items())

    @cached_property
    def high(self) -> int:
        return self.constant + sum(max(weight, 0) * (atom.size - 1) for atom, weight in self.terms.items())

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*({atom} if isinstance(atom, Var) else atom.of.variables for atom in self.terms))

    @cached_property
    def lane(self) -> Var | None:
        return next((variable for variable in self.variables if variable.is_lane), None)

    def is_multiple_of(self, factor: int) -> bool:
        return math.gcd(self.constant, *self.terms.values()) % factor == 0

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            shifted = Index(self.constant + other)
            shifted.terms = self.terms
            return shifted
        if not other.terms:
            return self + other.constant
        return Index(self.constant + other.constant, [*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if factor == 1:
            return self
        return Index(self.constant * factor, [(atom, weight * factor) for atom, weight in self.terms.items()])

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        if divisor == 1:
            return self, Index()
        whole, rest = self._split(divisor)
        if rest.high < divisor:
            return whole, rest
        for factor in sorted({math.gcd(weight, divisor) for weight in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._split(factor)
            if fine.high < factor:  # the fine terms never carry, so they stay out of the division
                quotient, remainder = divmod(coarse, divisor // factor)
                return whole + quotient, remainder * factor + fine
        of, step = rest, 1
        inner = next(iter(rest.terms))
        if isinstance(inner, Digit) and rest == Index.of(inner) and (inner.size % divisor == 0 or not inner.wraps):
            of, step = inner.of, inner.step
        high_digit, low_digit = Digit(of, step * divisor, rest.high // divisor + 1), Digit(of, step, divisor)
        return whole + Index.of(high_digit), Index.of(low_digit)

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`whole` and `rest` with self = whole * divisor + rest, and the least value of `rest` below the divisor."""
        rest = Index(self.constant, [(atom, weight) for atom, weight in self.terms.items() if weight % divisor])
        carry = rest.low // divisor
        whole = [(atom, weight // divisor) for atom, weight in self.terms.items() if weight % divisor == 0]
        return Index(carry, whole), rest - carry * divisor

    def at_most(self, limit: int) -> Index:
        """The smaller of this index, which is never negative, and the limit."""
        if self.high <= limit:
            return self
        if self.low >= limit:
            return Index(limit)
        unit = math.gcd(limit, self.constant, *self.terms.values())  # factored out, to keep alignment visible
        return Index.of(Capped(self // unit, limit // unit + 1)) * unit

    def rejoined(self) -> Index:
        """With neighbouring digits of one number put together again."""
        digits = [(atom, weight) for atom, weight in self.terms.items() if isinstance(atom, Digit)]
        for low, weight in digits:
            for high, high_weight in digits:
                if (high.of, high.step, high_weight) == (low.of, low.step * low.size, weight * low.size):
                    joined = low.of // low.step % (low.size * high.size) * weight
                    return (self - Index(0, [(low, weight), (high, high_weight)]) + joined).rejoined()
        return self

    def substitute(self, values: Mapping[Var, int | Index]) -> Index:
        if self.variables.isdisjoint(values):
            return self
        total = Index(self.constant)
        for atom, weight in self.terms.items():
            match atom:
                case Var():
                    value = Index() + values.get(atom, Index.of(atom))
                case Digit():
                    value = atom.of.substitute(values) // atom.step % atom.size
                case Capped():
                    value = atom.of.substitute(values).at_most(atom.size - 1)
                case Lookup():
                    value = Index.of(Lookup(atom.of.substitute(values), atom.table, atom.size))
            total += value * weight
        return total

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The index for integers, or numpy arrays that broadcast together."""
        total = self.constant
        for atom, weight in self.terms.items():
            match atom:
                case Var():
                    value = values[atom]
                case Digit():
                    value = atom.of.evaluate(values) // atom.step % atom.size
                case Capped():
                    value = np.minimum(atom.of.evaluate(values), atom.size - 1)
                case Lookup():
                    value = atom.table.values.take(atom.of.evaluate(values), mode="clip")
            total = total + value * weight
        return total


Position = tuple[Index, ...]
"""One index for each axis of a tensor."""

Guard = tuple[Index, ...]
"""A condition: it holds where every one of its indices is negative."""

Box = tuple[range, ...]
"""A part of a tensor: neighbouring indices along each axis."""


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def moved(position: Position, box: Box) -> Position:
    """A position within a box, as one within the whole tensor."""
    return tuple(index + part.start for index, part in zip(position, box, strict=True))


def counters(shape: Sequence[int], name: str = "i") -> Position:
    return tuple(Index.of(Var(f"{name}{axis}", size)) for axis, size in enumerate(shape))


def placed(position: Position, old: Position, new: Position) -> Position:
    """The position with each of the counters `old` replaced by its index in `new`, which may end sooner."""
    values = {var: index for counter, index in zip(old, new, strict=False) for var in counter.variables}
    return substitute(position, values)


def is_permutation(index: Index, size: int) -> bool:
    """Whether the index takes each value below `size` once, as a number whose digits are counters."""
    step = 1
    for atom, weight in sorted(index.terms.items(), key=lambda term: term[1]):
        if weight != step or not isinstance(atom, Var):
            return False
        step *= atom.size
    return step == size and not index.constant


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def offset(position: Position, strides: Sequence[int]) -> Index:
    steps = list(zip(position, strides, strict=True))
    terms = [(atom, weight * stride) for index, stride in steps for atom, weight in index.terms.items()]
    return Index(sum(index.constant * stride for index, stride in steps), terms).rejoined()


def flatten(position: Position, shape: Sequence[int]) -> Index:
    return offset(position, row_major(shape))


def unflatten(index: Index, shape: Sequence[int]) -> Position:
    position = []
    for size in reversed(shape[1:]):
        index, digit = divmod(index, size)
        position.append(digit)
    return (index, *reversed(position)) if shape else ()


def variables(position: Position) -> set[Var]:
    return set().union(*(index.variables for index in position))


def substitute(position: Position, values: Mapping[Var, int | Index]) -> Position:
    return tuple(index.substitute(values) for index in position)


def within(index: Index, start: int, stop: int) -> Guard:
    return (Index(start - 1) - index, index - stop)


def number(digits: Sequence[Var]) -> Index:
    """Counts through all the values of the digits, the last one fastest."""
    return flatten(tuple(map(Index.of, digits)), [digit.size for digit in digits])
