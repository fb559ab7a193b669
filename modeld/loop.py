"""modeld's work on each frame: choose the newest, predict, judge and publish."""

import logging

from messaging import CameraOdometry, CameraState, ModelV2, Publisher
from modeld.backends.failures import BackendError
from modeld.budget import BUDGET_NS, Budget, age_ns
from modeld.failover import Failover
from modeld.inputs import Inputs
from modeld.predictor import Predictor
from modeld.reasons import NON_FINITE

log = logging.getLogger(__name__)

IDLE_TURN = 0.2  # s
# When every frame arrives too old, a late prediction now and then still tells subscribers why nothing is valid.
MOST_DROPS_IN_A_ROW = 5
BACK_END_SHARE = BUDGET_NS / 2e9  # s; if a late prediction took less, the time was lost before modeld


class Loop:
    def __init__(
        self,
        predictor: Predictor,
        failover: Failover,
        inputs: Inputs,
        model_publisher: Publisher[ModelV2],
        odometry_publisher: Publisher[CameraOdometry],
    ) -> None:
        self._predictor, self._failover, self._inputs = predictor, failover, inputs
        self._model_publisher, self._odometry_publisher = model_publisher, odometry_publisher
        self._budget = Budget()
        self._drops_in_a_row = 0
        inputs.before_each_frame(lambda: predictor.warm_up(inputs.rpy))

    def run(self) -> None:
        while True:
            self._failover.beat()
            try:
                arrived = self._inputs.receive(IDLE_TURN)  # which warms the back end up
                failed = bool(arrived) and self._work(arrived)
            except BackendError as error:  # any other exception is ours, and ends the process
                log.info("a step raised", exc_info=True)
                self._failover.note_error(error)
                failed = True
            if failed:
                self._predictor.use(self._failover.open())

    def _work(self, arrived: list[CameraState]) -> bool:
        """Predict from the newest frame, if there is time. Returns whether the back end is given up."""
        *overtaken, newest = arrived
        if overtaken:
            self._budget.frames_dropped += len(overtaken)
            for state in overtaken[-self._predictor.model.interface.generation.image_step :]:
                self._skip(state)
        frames = self._inputs.frames(newest)
        if frames is None or (age_ns(newest) > BUDGET_NS and self._drops_in_a_row < MOST_DROPS_IN_A_ROW):
            self._budget.frames_dropped += 1
            self._drops_in_a_row += 1
            self._skip(newest)
            return False
        self._drops_in_a_row = 0

        inputs = self._inputs
        model, odometry = self._predictor.step(
            *frames, rpy=inputs.rpy, calibrated=inputs.calibrated, car=inputs.car, controls=inputs.controls, packed=True
        )
        non_finite = model.invalidReason == NON_FINITE
        late = self._budget.judge(newest, model, odometry)
        self._model_publisher.send(model)
        self._odometry_publisher.send(odometry)
        self._predictor.settle()
        return self._failover.note_prediction(late and model.modelExecutionTime > BACK_END_SHARE, non_finite)

    def _skip(self, state: CameraState) -> None:
        if frames := self._inputs.frames(state):
            self._predictor.skip(*frames, rpy=self._inputs.rpy)
