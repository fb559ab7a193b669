"""Decides what to try next. It assumes nothing about the device, and learns from each phase for the others."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from kernels.program import Phase
from kernels.target import UNTUNED, Choice, Target
from kernels.tuning.moves import MATRICES, Move, moved, moves
from kernels.tuning.store import Candidate, Choices, Measurement

LEAST_GAIN = 0.97  # a smaller one may be noise
PATIENCE = 4  # tries without a gain, after which a phase counts half as heavy
BORROWED = 3  # how many of the other phases' best choices are tried before any move
CURIOSITY = 0.15  # the gain that is expected of a move which was never made


@dataclass
class Family:
    """Phases of one shape. The first is timed for all."""

    kind: str
    best: Choice
    phases: list[int] = field(default_factory=list)
    seconds: float = 0.0
    """Of them all, untuned."""
    ratios: dict[Choice, float] = field(default_factory=dict)
    """Infinite for a choice that failed."""
    errors: dict[Choice, float] = field(default_factory=dict)
    fruitless: int = 0

    @property
    def form(self) -> str:
        """Which moves it can make."""
        return MATRICES if self.best.matrices else self.kind

    @property
    def ratio(self) -> float:
        return self.ratios[self.best]


class Search:
    def __init__(self, phases: Sequence[Phase], seconds: Sequence[float], target: Target) -> None:
        self._target = target
        families: dict[object, Family] = {}
        for index, phase in enumerate(phases):
            size = phase.launch.group_size  # which the driver may have cut down
            start = UNTUNED if size == target.group_size else Choice(group_size=size)
            new = Family(phase.name.partition(" ")[0], start, ratios={start: 1.0})
            family = families.setdefault((phase.name, phase.flops, phase.bytes), new)
            family.phases.append(index)
            family.seconds += seconds[index]
        self._families = {family.phases[0]: family for family in families.values()}
        self._gains: dict[tuple[str, Move], list[float]] = defaultdict(list)

    @property
    def speedup(self) -> float:
        """What the phases' own times promise."""
        tuned = sum(family.seconds * family.ratio for family in self._families.values())
        return sum(family.seconds for family in self._families.values()) / tuned if tuned else 1.0

    def propose(self, count: int) -> list[Candidate]:
        """For the heaviest phases, less those that have long been tried in vain. None when all has been tried."""
        untried = {phase: self._untried(family) for phase, family in self._families.items()}
        proposed: list[Candidate] = []

        def weight(phase: int) -> float:
            family, waiting = self._families[phase], sum(each.phase == phase for each in proposed)
            return family.seconds * family.ratio / (1 + family.fruitless / PATIENCE + waiting)

        while untried and len(proposed) < count:
            phase = max(untried, key=weight)
            if (choice := next(untried[phase], None)) is None:
                del untried[phase]
            elif Candidate(phase, choice) not in proposed:
                proposed.append(Candidate(phase, choice))
        return proposed

    def learn(self, measurement: Measurement) -> None:
        family, choice = self._families[measurement.candidate.phase], measurement.candidate.choice
        ratio = family.ratios[choice] = math.inf if measurement.failure else measurement.ratio
        family.errors[choice] = measurement.error
        if measurement.is_repeat:
            return
        for move in moves(family.form, self._target):
            if moved(family.best, move) == choice:
                self._gains[family.form, move].append(max(1 - ratio / family.ratio, -CURIOSITY))
        if ratio < family.ratio * LEAST_GAIN:
            family.best, family.fruitless = choice, family.fruitless // 2
        else:
            family.fruitless += PATIENCE if measurement.failure else 1  # a failure can take many seconds

    def choices(self, price: float = 0.0, allowed: Callable[[Choice], bool] = lambda choice: True) -> Choices:
        """The best that is allowed, for each phase that gains by it.

        The phases' errors add up as squares. `price` is the share of the untuned model's time that is worth paying to
        be rid of one unit of that sum, so the first choices to go are those that gain least for their error.
        """
        seconds_per_error = price * sum(family.seconds for family in self._families.values())
        chosen = []
        for family in self._families.values():
            penalty = seconds_per_error * len(family.phases)
            costs = {
                choice: family.seconds * ratio + penalty * family.errors.get(choice, 0) ** 2
                for choice, ratio in family.ratios.items()
                if allowed(choice) and ratio < math.inf
            }
            best = min(costs, key=costs.__getitem__)
            if family.ratios[best] < LEAST_GAIN:
                chosen += [(phase, best) for phase in family.phases]
        return tuple(sorted(chosen, key=lambda pair: pair[0]))

    def _untried(self, family: Family) -> Iterator[Choice]:
        """What won on the nearest phases, which have similar shapes, and then the moves that have gained most."""

        def distance(other: Family) -> int:
            return abs(other.phases[0] - family.phases[0])

        def promise(move: Move) -> float:
            gains = self._gains[family.form, move]
            return (CURIOSITY + sum(gains)) / (1 + len(gains))

        winners = [other for other in self._families.values() if other.kind == family.kind and other.ratio < 1]
        borrowed = [other.best for other in sorted(winners, key=distance) if other is not family][:BORROWED]
        nearby = [moved(family.best, m) for m in sorted(moves(family.form, self._target), key=promise, reverse=True)]
        yield from (choice for choice in borrowed + nearby if choice not in family.ratios)
