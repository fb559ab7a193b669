"""Choosing a back end: the one asked for, or for `auto` the fastest that agrees with the reference."""

import logging
from collections.abc import Callable, Mapping

from modeld import ModelError
from modeld.backends.base import Backend
from modeld.backends.candidates import CANDIDATES, FLOAT32, GPU, PORTABLE, REFERENCE, backend_name, open_backend
from modeld.backends.trial import Trial, Waiting, find_trial, forget_trial, recall_trial
from modeld.config import ModelOptions
from modeld.models.model import Model

log = logging.getLogger(__name__)

CLEAR_WIN = 4  # times as fast as the reference; nothing later in CANDIDATES would be worth its compilation
REFERENCE_TRIAL = Trial(seconds=1, reference_seconds=1)


def choose_backend(
    model: Model,
    options: ModelOptions,
    given_up: Mapping[str, str] | None = None,
    waiting: Waiting = lambda: None,
    opening: Callable[[str], None] = lambda candidate: None,
) -> Backend:
    """Open the best back end. `given_up` maps the candidates that failed while running to what they did.

    `waiting` is called several times a second during a trial, and `opening` before a back end is loaded.
    """
    reasons = dict(given_up or {})
    wanted = [name for name in CANDIDATES if options.backend in ("auto", backend_name(name))]
    if given_up and REFERENCE not in wanted:
        wanted.append(REFERENCE)
    if REFERENCE not in wanted and all((t := recall_trial(name, model, options)) and t.failure for name in wanted):
        for name in wanted:
            forget_trial(name, model, options)  # whoever asks for it again may have mended the cause

    def trial_of(name: str) -> Trial | None:
        if name == REFERENCE:
            return REFERENCE_TRIAL
        # On the road, the CPU at once is better than a faster back end after many seconds of compiling.
        if given_up and REFERENCE not in reasons:
            return recall_trial(name, model, options)
        return find_trial(name, model, options, waiting)

    while passed := _try_out(wanted, trial_of, reasons, automatic=options.backend == "auto"):
        best = min(passed, key=lambda name: passed[name].seconds / passed[name].reference_seconds)
        opening(best)
        try:
            backend = open_backend(best, model, options)
            if best != REFERENCE and backend.device != passed[best].device:  # the card or its driver was changed
                forget_trial(best, model, options)
                if failure := find_trial(best, model, options, waiting).failure:
                    raise ModelError(failure)
        except ModelError as error:
            reasons[best] = str(error)
            continue
        if best == REFERENCE:
            reasons |= {name: _slower(trial) for name, trial in passed.items() if name != best}
        elif GPU in reasons and (gpu := trial_of(GPU)) and gpu.absent:
            del reasons[GPU]  # having no GPU is no fault
        backend.note = _explain(reasons)
        if backend.note:
            log.warning("using the %s back end (%s)", backend.name, backend.note)
        log.info("%s runs on %s", model.name, backend.device)
        return backend
    raise ModelError(f"no usable back end ({_explain(reasons)})")


def _try_out(
    wanted: list[str], trial_of: Callable[[str], Trial | None], reasons: dict[str, str], automatic: bool
) -> dict[str, Trial]:
    """The trials that passed, of the candidates with no reason against them. The others' failures join `reasons`."""
    passed, pending = {}, list(wanted)
    while pending:
        name = pending.pop(0)
        if (trial := trial_of(name)) is None:
            continue
        if name not in reasons and not trial.failure:
            passed[name] = trial
            if not automatic or trial.seconds * CLEAR_WIN < trial.reference_seconds:
                break
        elif trial.installed or not automatic:
            reasons.setdefault(name, trial.failure)
        if name == GPU and name in reasons and not trial.absent:
            pending.insert(0, name + PORTABLE)
        if trial.inexact and name in wanted:
            pending.insert(0, name + FLOAT32)
    return passed


def _slower(trial: Trial) -> str:
    return f"slower here, {trial.seconds * 1e3:.1f} ms against {trial.reference_seconds * 1e3:.1f} ms"


def _explain(reasons: dict[str, str]) -> str:
    """One line, in which a reason that several OpenCL candidates share stands once."""
    return "; ".join(dict.fromkeys(f"{backend_name(name)}: {reason}" for name, reason in reasons.items()))
