"""What the pipeline is doing, in one line."""

import time
from collections import Counter, deque
from statistics import median

from flowpilot.controlsd.alerts import NO_PREDICTIONS_ALERT, NOT_VALID_ALERT
from messaging import CONTROLS_STATE, FRAME_RATE, MODEL_V2, ROAD_CAMERA_STATE, ManagerState, Subscriber, is_published
from modeld.reasons import explain

CONTROLS_SECONDS = 1.0  # for which controlsd's last word is shown


class Status:
    def __init__(self) -> None:
        self._inputs = Subscriber(ROAD_CAMERA_STATE, MODEL_V2, CONTROLS_STATE, conflate=False)
        self._first_prediction: float | None = None
        self._latencies: deque[float] = deque(maxlen=2 * FRAME_RATE)
        self._valid = 0
        self._invalid: Counter[str] = Counter()  # by reason

    def __enter__(self) -> "Status":
        return self

    def __exit__(self, *exception: object) -> None:
        self._inputs.close()

    @property
    def predicting_for(self) -> float:
        """Seconds since the first prediction."""
        return 0.0 if self._first_prediction is None else time.monotonic() - self._first_prediction

    def update(self) -> None:
        for service, message in self._inputs.poll(timeout=0):
            if service is MODEL_V2:
                self._first_prediction = self._first_prediction or time.monotonic()
                self._latencies.append(message.latency)
                if message.valid:
                    self._valid += 1
                else:
                    self._invalid[message.invalidReason] += 1

    def describe(self, state: ManagerState, model_progress: str) -> tuple[str, str]:
        """The condition in words, and the figures."""
        parts = [self._condition(state, model_progress)]
        parts += [f"{process.name} is down" for process in state.processes if not process.running]
        if state.throttled:
            parts.append("slowed down by heat")
        return "; ".join(parts), self._figures()

    def summary(self) -> str:
        if not (total := self._valid + self._invalid.total()):
            return ""
        reasons = (f"  {count} not valid: {explain(reason)}" for reason, count in self._invalid.most_common())
        return "\n".join([f"{total} predictions, {self._valid} of them valid", *reasons])

    def _condition(self, state: ManagerState, model_progress: str) -> str:
        camera, model, controls = self._inputs[ROAD_CAMERA_STATE], self._inputs[MODEL_V2], self._inputs[CONTROLS_STATE]
        names = [process.name for process in state.processes]
        if camera.message and camera.message.invalidReason and is_published(ROAD_CAMERA_STATE):
            return f"camera: {camera.message.invalidReason}"
        if "modeld" in names and not is_published(MODEL_V2):
            return model_progress or "waiting for modeld to load the model"
        if not (camera.alive or model.alive):
            return "waiting for frames from camerad" + ("" if "camerad" in names else " or from your own program")
        if "modeld" in names and not model.alive:
            return "waiting for predictions from modeld"
        if self._alerts:
            return "; ".join(self._alerts)
        if model.message and model.message.invalidReason:
            return explain(model.message.invalidReason)
        if controls.age < CONTROLS_SECONDS:
            return "engageable"
        return "waiting for controlsd" if "controlsd" in names else "running"

    @property
    def _alerts(self) -> list[str]:
        controls = self._inputs[CONTROLS_STATE]
        return controls.message.alerts if controls.message and controls.age < CONTROLS_SECONDS else []

    @property
    def _is_valid(self) -> bool:
        """camerad is a frame ahead of modeld and controlsd is behind it, so the line says "valid" only if all agree."""
        camera = self._inputs[ROAD_CAMERA_STATE].message
        refused = any(alert.startswith((NOT_VALID_ALERT, NO_PREDICTIONS_ALERT)) for alert in self._alerts)
        return self._inputs[MODEL_V2].valid and not refused and not (camera and camera.invalidReason)

    def _figures(self) -> str:
        model = self._inputs[MODEL_V2]
        if model.message is None or not model.alive:
            return ""
        return (
            f"{model.message.model} on {model.message.backend} | {model.rate:.0f} Hz, "
            f"{median(self._latencies) * 1000:.1f} ms, {'valid' if self._is_valid else 'not valid'}"
        )
