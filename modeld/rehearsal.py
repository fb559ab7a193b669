"""Running a step's code for nothing, so that the real step finds it in the processor's caches.

They cool in the 50 ms between frames, and the Python round a small network then takes longer than the network does.
"""

from collections.abc import Sequence
from copy import copy

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from messaging import TICK_NS, CarState, ControlsState, Frame, Pixels
from messaging.codec import encode
from modeld.backends.base import Array, Backend, View
from modeld.budget import Budget
from modeld.predictor import Predictor


class Rehearsal:
    """Steps a copy of the predictor, with histories of its own and no network.

    The two share their decoder, so a rehearsal ends the life of the real predictor's packed messages.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._real, self._copy, self._budget = predictor, copy(predictor), Budget()
        self._copy.use(_NoNetwork(predictor.backend))
        self._tick = self._time = 0

    def run(
        self,
        road: Frame,
        wide: Frame | None,
        rpy: Sequence[float] | None,
        car: CarState | None,
        controls: ControlsState | None,
    ) -> None:
        self._tick += 1
        self._time += round(TICK_NS * self._real.time_scale)  # an uneven camera's predictions take more decoding
        road, wide = self._on_new_tick(road), wide and self._on_new_tick(wide)
        model, odometry = self._copy.step(road, wide, rpy=rpy, car=car, controls=controls, packed=True)
        self._budget.judge(road.state, model, odometry)
        encode(model)

    def _on_new_tick(self, frame: Frame) -> Frame:
        """A repeated frame would take the short path of a camera fault."""
        state = replace(frame.state, frameId=self._tick, tick=self._tick, timestampSource=self._time)
        return Frame(state, frame.pixels, frame.intact)


class _NoNetwork(Backend):
    def __init__(self, real: Backend) -> None:
        super().__init__(real.model)
        self.name, self.device = real.name, real.device
        self._zeros = np.zeros(real.model.interface.output_size, np.float32)

    def warp(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None: ...

    def write(self, name: str, value: Array) -> None: ...

    def read(self, name: str) -> Array:
        raise KeyError(name)

    def execute(self) -> NDArray[np.float32]:
        return self._zeros

    def advance(self) -> None: ...

    def reset(self) -> None: ...

    def skip(self, ticks: int = 1, warped: bool = False) -> None: ...
