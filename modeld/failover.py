"""Replacing a back end that raises, gives NaNs, keeps missing the budget, hangs or crashes the process.

The first three are seen from inside. For the last two, Python's fault handler leaves a traceback in a file, which the
restarted daemon finds. Being killed or stopped from outside leaves none, and so is never held against a back end.
"""

import faulthandler
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager

import msgspec

from messaging import runtime_dir
from modeld import ModelError
from modeld.backends.base import Backend
from modeld.backends.candidates import REFERENCE, describe
from modeld.backends.selection import choose_backend
from modeld.config import ModelOptions
from modeld.models.model import Model
from modeld.storage import load_json, remember

log = logging.getLogger(__name__)

TURN_LIMIT, LOAD_LIMIT = 1.0, 60.0  # s, promised to the manager
BEAT_PERIOD = 0.1  # s; each beat starts a thread, and the loop turns on every message
TRACE_BEFORE_KILL = 0.2  # s
QUICK_SUCCESSION = 2 * LOAD_LIMIT  # s; a second error, crash or hang this soon after the first gives the back end up
RECENT, MOST_LATE, MOST_NON_FINITE = 40, 20, 4  # predictions
PATIENCE = 600.0  # s; when every back end has been too slow, the machine is busy, and more reloading only hurts
RECORD_LASTS = 3600.0  # s

Heartbeat = Callable[[float], None]


class Record(msgspec.Struct):
    """What outlives the process, by candidate."""

    last_fault: dict[str, float] = {}  # monotonic s
    given_up: dict[str, str] = {}
    time: float = 0.0


class Failover(AbstractContextManager["Failover"]):
    def __init__(self, model: Model, options: ModelOptions, heartbeat: Heartbeat) -> None:
        self._model, self._options, self._heartbeat = model, options, heartbeat
        self._record_path, self._trace_path = runtime_dir() / "modeld.faults", runtime_dir() / "modeld.trace"
        record = load_json(self._record_path, Record)
        self._record = record if record and 0 <= time.monotonic() - record.time < RECORD_LASTS else Record()
        self._trace = os.open(self._trace_path, os.O_RDWR | os.O_CREAT, 0o600)
        self._read_last_trace()
        self._candidate = self._heading = ""
        self._patient_until = math.inf if options.backend == REFERENCE else 0.0  # nothing comes after that one
        self._next_beat = 0.0
        self._late: deque[bool] = deque(maxlen=RECENT)
        self._non_finite: deque[bool] = deque(maxlen=RECENT)
        faulthandler.enable(self._trace)

    def open(self) -> Backend:
        """The best back end that has not been given up. If none is left, all get another chance."""
        try:
            backend = self._choose()
        except ModelError as error:
            if not self._record.given_up:
                raise
            log.warning("%s; going back to the first choice", error)
            self._record.given_up = {}
            self._patient_until = max(self._patient_until, time.monotonic() + PATIENCE)
            backend = self._choose()
        self._candidate = backend.candidate
        self._late.clear()
        self._non_finite.clear()
        return backend

    def beat(self) -> None:
        """Call on every turn of the loop."""
        if (now := time.monotonic()) >= self._next_beat:
            self._watch(self._candidate, TURN_LIMIT)
            self._next_beat = now + BEAT_PERIOD

    def note_prediction(self, late: bool, non_finite: bool) -> bool:
        """Returns whether the back end is now given up, so that `open` should be called again."""
        self._late.append(late)
        self._non_finite.append(non_finite)
        if sum(self._non_finite) > MOST_NON_FINITE:
            self._give_up(self._candidate, "it kept giving non-finite outputs")
        elif sum(self._late) > MOST_LATE and time.monotonic() > self._patient_until:
            self._give_up(self._candidate, "it kept missing the budget")
        return self._candidate in self._record.given_up

    def note_error(self, error: Exception) -> None:
        """The back end raised; call `open` again."""
        log.warning("the %s back end failed: %s", self._candidate, describe(error))
        self._strike(self._candidate, f"it failed: {describe(error)}")

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()
        os.close(self._trace)
        self._trace_path.unlink(missing_ok=True)
        if kind is None or not issubclass(kind, Exception):  # stopped on purpose: the next run starts afresh
            self._record_path.unlink(missing_ok=True)

    def _choose(self) -> Backend:
        return choose_backend(
            self._model,
            self._options,
            self._record.given_up,
            waiting=lambda: self._watch("", LOAD_LIMIT),
            opening=lambda candidate: self._watch(candidate, LOAD_LIMIT),
        )

    def _watch(self, candidate: str, limit: float) -> None:
        """Hold `candidate` responsible if the process crashes, or does not come back here within `limit` seconds."""
        self._heartbeat(limit)
        self._next_beat = 0.0
        faulthandler.dump_traceback_later(limit - TRACE_BEFORE_KILL, file=self._trace)
        heading = f"{candidate}\n"
        if heading != self._heading or os.lseek(self._trace, 0, os.SEEK_CUR) != len(heading):  # or a false alarm
            os.ftruncate(self._trace, 0)
            os.lseek(self._trace, 0, os.SEEK_SET)
            os.write(self._trace, heading.encode())
            self._heading = heading

    def _read_last_trace(self) -> None:
        candidate, _, trace = self._trace_path.read_text(errors="replace").partition("\n")
        if not candidate or not trace:
            return
        log.info("the previous modeld, on %s, left this trace:\n%s", candidate, trace)
        self._strike(candidate, "it hung" if trace.startswith("Timeout") else "it crashed the process")

    def _strike(self, candidate: str, reason: str) -> None:
        if time.monotonic() - self._record.last_fault.get(candidate, -QUICK_SUCCESSION) < QUICK_SUCCESSION:
            self._give_up(candidate, reason)
        self._record.last_fault[candidate] = time.monotonic()
        self._save()

    def _give_up(self, candidate: str, reason: str) -> None:
        self._record.given_up[candidate] = reason
        self._save()

    def _save(self) -> None:
        self._record.time = time.monotonic()
        remember(self._record_path, self._record)
