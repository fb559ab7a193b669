"""Choosing a back end: the one asked for, or for `auto` the fastest that agrees with the reference."""

import logging
from collections.abc import Callable, Mapping

from modeld import ModelError
from modeld.backends.base import Backend
from modeld.backends.candidates import CANDIDATES, REFERENCE, open_backend
from modeld.backends.trial import Trial, Waiting, find_trial, forget_trial
from modeld.config import ModelOptions
from modeld.models.model import Model

log = logging.getLogger(__name__)

CLEAR_WIN = 4  # times as fast as the reference; nothing later in CANDIDATES would be worth its compilation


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
    automatic = options.backend == "auto"
    wanted = [name for name in CANDIDATES if automatic or name.partition(":")[0] == options.backend]
    if reasons and REFERENCE not in wanted:
        wanted.append(REFERENCE)

    while usable := _usable([name for name in wanted if name not in reasons], model, options, reasons, waiting):
        best = min(usable, key=lambda name: usable[name].seconds / usable[name].reference_seconds)
        opening(best)
        try:
            backend = open_backend(best, model, options)
            if best != REFERENCE and backend.device != usable[best].device:  # the card or its driver was changed
                forget_trial(best, model, options)
                if failure := find_trial(best, model, options, waiting).failure:
                    raise ModelError(failure)
        except ModelError as error:
            reasons[best] = str(error)
            continue
        if best == REFERENCE:
            reasons |= {name: _slower(trial) for name, trial in usable.items() if name != best}
        backend.note = _explain(reasons) if best == REFERENCE or given_up else ""
        level = logging.WARNING if backend.note else logging.INFO
        log.log(level, "using the %s back end (%s)", backend.name, _explain(reasons) or backend.device)
        return backend

    for name in wanted:
        forget_trial(name, model, options)  # whoever mends the cause should not be told yesterday's news
    raise ModelError(f"no usable back end ({_explain(reasons)})")


def _usable(
    candidates: list[str], model: Model, options: ModelOptions, reasons: dict[str, str], waiting: Waiting
) -> dict[str, Trial]:
    """The trials that passed. Why the others failed is added to `reasons`."""
    passed = {}
    for name in candidates:
        trial = (
            Trial(seconds=1, reference_seconds=1) if name == REFERENCE else find_trial(name, model, options, waiting)
        )
        if not trial.failure:
            passed[name] = trial
            if options.backend != "auto" or trial.seconds * CLEAR_WIN < trial.reference_seconds:
                break
        elif trial.installed or options.backend != "auto":
            reasons[name] = trial.failure
    return passed


def _slower(trial: Trial) -> str:
    return f"slower here, {trial.seconds * 1e3:.1f} ms against {trial.reference_seconds * 1e3:.1f} ms"


def _explain(reasons: dict[str, str]) -> str:
    """One line, in which a reason that both kinds of OpenCL device share stands once."""
    return "; ".join(dict.fromkeys(f"{name.partition(':')[0]}: {reason}" for name, reason in reasons.items()))
