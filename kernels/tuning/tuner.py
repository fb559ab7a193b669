"""The tuning of one model: candidates until the time is up, and then a check of the whole."""

import hashlib
import logging
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kernels.drivers import Device
from kernels.loading import ModelSource
from kernels.target import Target
from kernels.tuning.bench import MODEL_LIMITS, MOST_AT_ONCE, Verdict
from kernels.tuning.search import Search
from kernels.tuning.store import Candidate, Choices, Measurement, Store
from kernels.tuning.worker import START_SECONDS, Job, Worker, WorkerLostError

logger = logging.getLogger(__name__)

# A build counts as hung after several times what candidates usually take, within these bounds. It may be only slow, so
# it is also given as long as replacing the worker would take.
SLOWEST_BUILD, LEAST_BUILD_SECONDS, MOST_BUILD_SECONDS = 5, 4.0, 30.0
HANG_SECONDS, HANG_FRAMES = 15.0, 30  # beyond that, a call may take so long, and so many frames for each candidate
# While the model is not accurate: the share of its time to give up, for errors that add up to its limit.
PRICES = 0.0, 0.1, 1.0


class Progress(NamedTuple):
    activity: str
    seconds: float
    """Since the start."""
    candidates: int
    """Measured so far, earlier runs included."""
    speedup: float
    """What the phases' own times promise."""


class Tuning(NamedTuple):
    choices: Choices
    """Empty if the untuned kernels stay."""
    untuned_seconds: float
    tuned_seconds: float
    candidates: int
    failures: list[str]
    is_complete: bool
    """Nothing is left to try."""


class Tuner:
    def __init__(self, model: ModelSource, device: Device, target: Target, report: Callable[[Progress], None]) -> None:
        """`target` is the untuned one."""
        content = model.load().SerializeToString()
        key = model.key or hashlib.sha256(content).hexdigest()
        self._target, self._report = target, report
        self._store = Store(device.identity, target, key)
        self._journal = self._store.load_journal()
        self._worker = Worker(Job(content, key, device.driver, device.kind, device.identity, target), self._show)
        self._durations: list[float] = []
        self._started, self._activity, self._speedup = time.monotonic(), "starting", 1.0
        self._deadline = math.inf

    def run(self, seconds: float) -> Tuning:
        journal, self._deadline = self._journal, self._started + seconds
        try:
            if not journal.phases:
                journal.phases, journal.seconds = self._worker.call("survey", seconds=START_SECONDS)
            search = Search(journal.phases, journal.seconds, self._target)
            for measurement in journal.measurements:
                search.learn(measurement)
            self._activity = "tuning"
            is_complete = self._explore(search)
            self._activity = "checking"
            choices, verdict = self._verify(search)
        finally:
            self._worker.stop()
        self._store.save_choices(choices)
        failures = [each.failure for each in journal.measurements if each.failure and not each.is_repeat]
        return Tuning(choices, *verdict[:2], self._candidates, failures, is_complete)

    @property
    def _candidates(self) -> int:
        return sum(not each.is_repeat for each in self._journal.measurements)

    @property
    def _is_time_up(self) -> bool:
        return time.monotonic() >= self._deadline

    def _explore(self, search: Search) -> bool:
        """Returns whether all has been tried."""
        if (lost := self._journal.running) and not self._is_time_up:
            self._learn(search, self._single_out(lost, "it never came back from the device"))
        while batch := search.propose(min(os.cpu_count() or 1, MOST_AT_ONCE)):
            if self._is_time_up:
                return False
            try:
                self._learn(search, self._measure(batch))
            except WorkerLostError as error:
                logger.info("Lost %s: %s", batch, error)
                self._learn(search, self._single_out(error.suspects or batch, str(error)))
        return True

    def _single_out(self, suspects: Sequence[Candidate], failure: str) -> Iterator[Measurement]:
        """Tries alone the candidates that were lost together. If all the others come back, the first is at fault.

        A driver may build one kernel at a time, so the first is the likeliest, and is spared a second hang.
        """
        is_explained = False
        for suspect in reversed(suspects):
            if suspect is suspects[0] and not is_explained:
                yield Measurement(suspect, failure=failure)
            elif self._is_time_up:
                return
            else:
                try:
                    yield from self._measure([suspect])
                except WorkerLostError as error:
                    is_explained = True
                    yield Measurement(suspect, failure=str(error))

    def _learn(self, search: Search, measurements: Iterable[Measurement]) -> None:
        for measurement in measurements:
            self._journal.measurements.append(measurement)
            search.learn(measurement)
        self._journal.running = []
        self._store.save_journal(self._journal)
        self._speedup = search.speedup
        self._show()

    def _measure(self, batch: list[Candidate]) -> list[Measurement]:
        journal, usual = self._journal, statistics.median(self._durations or [MOST_BUILD_SECONDS])
        self._worker.start()
        patience = max(SLOWEST_BUILD * usual, self._worker.start_seconds, LEAST_BUILD_SECONDS)
        building = min(patience, MOST_BUILD_SECONDS)
        limit = building + HANG_SECONDS + HANG_FRAMES * sum(journal.seconds) * len(batch)
        started = time.monotonic()
        journal.running = batch
        self._store.save_journal(journal)
        try:
            measurements: list[Measurement] = self._worker.call("measure", batch, building, seconds=limit)
        finally:  # Ctrl-C is not held against the candidates
            journal.running = []
            self._store.save_journal(journal)
        if not all(each.is_repeat for each in measurements):
            self._durations.append(time.monotonic() - started)
        return measurements

    def _verify(self, search: Search) -> tuple[Choices, Verdict]:
        """The first set of choices with which the whole model is right, and faster."""
        limit = MODEL_LIMITS[self._target.precision]
        attempts = [search.choices(price / limit**2) for price in PRICES]
        # A whole model's buffer can be too large for an image.
        attempts.append(search.choices(allowed=lambda choice: not (choice.half or choice.images)))
        for choices in filter(None, dict.fromkeys(attempts)):
            try:
                verdict: Verdict = self._worker.call("verify", choices, seconds=START_SECONDS)
            except WorkerLostError as error:
                logger.info("The tuned model failed: %s", error)
                continue
            logger.info("%s", verdict)
            if verdict.is_accurate and verdict.tuned_seconds < verdict.untuned_seconds:
                return choices, verdict
        return (), Verdict(sum(self._journal.seconds), sum(self._journal.seconds), True)

    def _show(self) -> None:
        self._report(Progress(self._activity, time.monotonic() - self._started, self._candidates, self._speedup))
