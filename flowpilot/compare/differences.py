"""Matching two logs frame by frame, and measuring how each quantity differs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowpilot.errors import FlowpilotError
from flowpilot.outputs import as_text
from flowpilot.recording.reader import Columns, read_service

Floats = NDArray[np.float64]

PERCENTILE = 95  # a model may pick another hypothesis on the odd frame, whatever the back end
LINE_POINTS = 17  # to 48 m
PLAN_POINTS = 19  # to 3.2 s
LIKELY = 0.5
EGO_LINES = (1, 2)
FIELDS = (
    *("frameId", "valid", "latency", "modelExecutionTime", "model", "modelSha256", "backend", "rpyCalib"),
    *(f"laneLines[{line}].{axis}" for line in range(4) for axis in "yz"),
    *("laneLineProbs", "position.y", "position.z", "velocity.x"),
    *("leadsV3[0].x", "leadsV3[0].prob", "leads[0].xyva", "leads[0].prob"),
)


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    tolerance: float | None
    error: Callable[[Columns, Columns], Floats]  # per frame; NaN where there is nothing to compare
    traced: str  # what `trace` gives, to plot for each log
    trace: Callable[[Columns], Floats]


@dataclass(frozen=True)
class Difference:
    measure: Measure
    errors: Floats
    traces: tuple[Floats, Floats]
    tolerance: float | None

    def percentile(self, rank: float) -> float:
        known = self.errors[~np.isnan(self.errors)]
        return float(np.percentile(known, rank, method="nearest")) if known.size else np.nan

    @property
    def passed(self) -> bool:
        return self.tolerance is None or not self.percentile(PERCENTILE) > self.tolerance


@dataclass(frozen=True)
class Frames:
    total: int
    common: int
    agreed: int  # common, and valid in both or in neither
    valid: int  # in both
    tolerance: float | None

    @property
    def unmatched_percent(self) -> float:
        return 100 * (1 - self.agreed / self.total)

    @property
    def passed(self) -> bool:
        return self.tolerance is None or self.unmatched_percent <= self.tolerance


@dataclass(frozen=True)
class Comparison:
    labels: tuple[str, str]
    frame_ids: NDArray[np.int64]  # of the common frames
    frames: Frames
    differences: list[Difference]

    @property
    def failed(self) -> list[str]:
        names = [difference.measure.name for difference in self.differences if not difference.passed]
        return names if self.frames.passed else ["frames", *names]


def _gap(a: Columns, b: Columns, field: str) -> Floats:
    """Infinite where a number is missing, so that it cannot pass for agreement."""
    gap = np.abs(a[field] - b[field])
    return np.where(np.isnan(gap), np.inf, gap)


def _sideways_gap(a: Columns, b: Columns, curve: str, points: int) -> Floats:
    return np.asarray(np.hypot(_gap(a, b, f"{curve}.y"), _gap(a, b, f"{curve}.z"))[:, :points].mean(axis=1))


def _lane_error(a: Columns, b: Columns) -> Floats:
    gaps = np.stack([_sideways_gap(a, b, f"laneLines[{line}]", LINE_POINTS) for line in range(4)], axis=1)
    counted = np.fmax(a["laneLineProbs"], b["laneLineProbs"]) > LIKELY
    counted[:, EGO_LINES] = True
    return np.asarray(np.where(counted, gaps, 0).max(axis=1))


def _lead_error(a: Columns, b: Columns) -> Floats:
    relative = 100 * _gap(a, b, "leadsV3[0].x")[:, 0] / np.fmax(a["leadsV3[0].x"][:, 0], 1)
    return np.where(np.fmax(a["leadsV3[0].prob"], b["leadsV3[0].prob"]) > LIKELY, relative, np.nan)


def _lead_distance(log: Columns) -> Floats:
    return np.where(log["leadsV3[0].prob"] > LIKELY, log["leadsV3[0].x"][:, 0], np.nan)


def _latency_ms(log: Columns) -> Floats:
    return np.asarray(1000 * np.fmax(log["latency"], log["modelExecutionTime"]))  # a replay has only the latter


MEASURES = (
    Measure(
        name="lanes",
        unit="m",
        tolerance=0.1,
        error=_lane_error,
        traced="ego lines, y (m)",
        trace=lambda log: np.stack([log[f"laneLines[{line}].y"][:, 0] for line in EGO_LINES], axis=1),
    ),
    Measure(
        name="plan",
        unit="m",
        tolerance=0.2,
        error=lambda a, b: _sideways_gap(a, b, "position", PLAN_POINTS),
        traced="plan in 3.2 s, y (m)",
        trace=lambda log: log["position.y"][:, PLAN_POINTS - 1],
    ),
    Measure(name="leads", unit="%", tolerance=5.0, error=_lead_error, traced="lead distance (m)", trace=_lead_distance),
    Measure(
        name="speed",
        unit="m/s",
        tolerance=0.5,
        error=lambda a, b: _gap(a, b, "velocity.x")[:, :PLAN_POINTS].mean(axis=1),
        traced="speed (m/s)",
        trace=lambda log: log["velocity.x"][:, 0],
    ),
    Measure(
        name="probabilities",
        unit="",
        tolerance=0.1,
        error=lambda a, b: np.maximum(_gap(a, b, "laneLineProbs").max(axis=1), _gap(a, b, "leadsV3[0].prob")),
        traced="lead probability",
        trace=lambda log: log["leadsV3[0].prob"],
    ),
    Measure(
        name="latency",
        unit="ms",
        tolerance=None,  # it depends on the machine, so it gates only when asked to
        error=lambda a, b: _latency_ms(b) - _latency_ms(a),
        traced="latency (ms)",
        trace=_latency_ms,
    ),
)
TOLERANCES = {"frames": 2.0} | {measure.name: measure.tolerance for measure in MEASURES}


def compare_logs(path_a: Path, path_b: Path, tolerances: dict[str, float]) -> Comparison:
    try:
        return _compare(path_a, path_b, TOLERANCES | tolerances)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise FlowpilotError(f"{path_a} or {path_b} lacks a field of modelV2, or has a wrong one: {error}") from None


def _compare(path_a: Path, path_b: Path, limits: dict[str, float | None]) -> Comparison:
    a, b = _read(path_a), _read(path_b)
    labels = _label(path_a, a), _label(path_b, b)
    _, rows_a, rows_b = np.intersect1d(_frame_keys(a), _frame_keys(b), return_indices=True)
    if not rows_a.size:
        raise FlowpilotError(f"{path_a} and {path_b} have no frame ids in common")
    total = len(a["frameId"]) + len(b["frameId"]) - len(rows_a)
    a = {name: column[rows_a] for name, column in a.items()}
    b = {name: column[rows_b] for name, column in b.items()}
    agreed, valid = int((a["valid"] == b["valid"]).sum()), int((a["valid"] & b["valid"]).sum())
    frames = Frames(total, len(rows_a), agreed, valid, limits["frames"])
    differences = [
        Difference(measure, measure.error(a, b), (measure.trace(a), measure.trace(b)), limits[measure.name])
        for measure in MEASURES
    ]
    return Comparison(labels, a["frameId"], frames, differences)


def _read(path: Path) -> Columns:
    log = read_service(path, "modelV2", FIELDS)
    if not log:
        raise FlowpilotError(f"{path} holds no modelV2 messages")
    if "leads[0].xyva" in log:  # the oldest models' form
        log |= {"leadsV3[0].x": log["leads[0].xyva"], "leadsV3[0].prob": log["leads[0].prob"]}
    return log


def _frame_keys(log: Columns) -> NDArray[np.int64]:
    """Ids begin again when a camera restarts, so they match only after as many restarts."""
    ids = log["frameId"]
    restarts = np.cumsum(np.diff(ids, prepend=-1) < 0)
    return np.asarray(restarts * 2**32 + ids, np.int64)


def _label(path: Path, log: Columns) -> str:
    latency = np.median(_latency_ms(log))
    angles = ",".join(f"{round(angle, 4):g}" for angle in log["rpyCalib"][-1])
    model = f"{log['model'][-1]} {log['modelSha256'][-1][:8]}"  # a name can outlive its weights
    return f"{as_text(path)} ({model} on {log['backend'][-1]}, median {latency:.1f} ms, mount {angles})"
