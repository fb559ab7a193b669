"""Which of a model's outputs each field of the messages comes from. Nothing here depends on earlier frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from messaging import XYZT, CameraOdometry, DisengagePredictions, Lead, LeadPoint, Meta, ModelV2, Pose
from messaging.packing import FloatPacker, packed
from modeld.decoding.quantities import Encoding, Hypotheses, Quantities, Vector
from modeld.decoding.timing import (
    DISENGAGE_TIMES,
    LEAD_SLOT_TIMES,
    LEAD_TIMES,
    LINE_DISTANCES,
    PLAN_TIMES,
    arrival_times,
)
from modeld.models.layouts import Layout

LARGEST_OUTPUT = 1e30  # anything larger is as good as infinite, and could become so in decoding
PLAN_COLUMNS, PLAN_FLOATS, LINE_FLOATS = 15, 33 * 15, 33 * 2
X, SPEED, ACCELERATION, YAW, YAW_RATE = 0, 3, 6, 11, 14  # columns of the plan

# How often each quantity is divided by time: the plan's position, velocity, acceleration, orientation and its rate;
# and a lead's x, y, v and a.
PLAN_ORDERS = [order for order in (0, 1, 2, 0, 1) for _ in "xyz"]
LEAD_ORDERS = [0, 0, 1, 2]

# By head size: how many hypotheses there are to choose from.
PLAN_HYPOTHESES = {4955: 5}
LEAD_HYPOTHESES = {55: 5, 255: 5, 102: 2}
# By head size: the stride of the six disengage probabilities, and where gas and brake presses lie.
META_LAYOUTS = {
    32: (6, slice(0), slice(0)),
    48: (7, slice(7, 36, 7), slice(0)),
    55: (6, slice(31, 55, 4), slice(32, 55, 4)),
}


def is_finite(vector: Vector) -> bool:
    return False not in (np.abs(vector) < LARGEST_OUTPUT).tobytes()  # several times as fast as `all` on cold caches


class Decoder:
    """One model's output vectors as messages. Its attributes show the last vector, for what builds on the heads."""

    def __init__(self, layout: Layout, line_times: bool) -> None:
        self._layout, self._line_times = layout, line_times
        self._quantities, self._packer = Quantities(), FloatPacker()
        plan, disengage, pose = self._add_plan(), self._add_disengage(), self._add_pose("pose")
        action = self._quantities.add(self._head("action")[:2], order=2)
        curvature = self._quantities.add(self._head("desired_curvature")[:1])
        self._model, self._odometry = self._pack_model(plan, disengage), self._pack_odometry(pose)

        view: Any = self._quantities.view
        self.plan: list[Sequence[float]] = list(map(view, plan))
        self.disengage = DisengagePredictions(DISENGAGE_TIMES, *map(view, disengage))
        self.translation: Sequence[float] = view(pose[0])
        self.action: Sequence[float] = view(action)  # lateral and longitudinal acceleration; empty without that head
        self.desired_curvature: Sequence[float] = view(curvature)

    def decode(self, vector: Vector, time_scale: float = 1.0) -> tuple[ModelV2, CameraOdometry]:
        """Packed messages, which hold until the next call.

        `time_scale` is the true spacing of the image pair over the spacing that the model assumes. At 2, everything
        seems to it to move twice as fast as it does; every quantity that involves time is corrected for that.
        """
        self._quantities.update(vector, time_scale)
        self._packer.fill(self._quantities.values)
        model = replace(self._model, meta=replace(self._model.meta))
        if self._line_times:
            times = packed(arrival_times(self.plan[X]))
            for line in model.laneLines + model.roadEdges:
                line.t = times
        return model, replace(self._odometry)

    def _head(self, name: str) -> range:
        """Empty if the model has no such head."""
        span = self._layout.get(name)
        return range(span.start, span.stop) if span else range(0)

    def _array(self, sources: range, encoding: Encoding = "value") -> Any:
        return self._packer.array(self._quantities.add(sources, encoding))

    def _probability(self, source: int) -> Any:
        return self._packer.number(self._quantities.add([source], "logit")[0])

    def _add_plan(self) -> list[range]:
        """Its columns, and then the deviations of its position."""
        head, among = self._head("plan"), None
        if count := PLAN_HYPOTHESES.get(len(head)):
            size = len(head) // count
            among = Hypotheses(head[size - 1 :: size], size)
        means, stds, add = head[:PLAN_FLOATS], head[PLAN_FLOATS : 2 * PLAN_FLOATS], self._quantities.add
        columns = [
            add(means[n::PLAN_COLUMNS], "value", order, PLAN_TIMES, among) for n, order in enumerate(PLAN_ORDERS)
        ]
        return columns + [add(stds[n::PLAN_COLUMNS], "log", 0, PLAN_TIMES, among) for n in range(3)]

    def _add_disengage(self) -> list[range]:
        """In the order of `DisengagePredictions`."""
        head = self._head("meta")
        stride, gas_press, brake_press = META_LAYOUTS[len(head)]
        gas, brake, *others = (head[first::stride][: len(DISENGAGE_TIMES)] for first in range(1, 7))
        fields = brake, gas, *others, head[gas_press], head[brake_press]
        return [self._quantities.add(sources, "logit") for sources in fields]

    def _add_pose(self, name: str) -> list[range]:
        """In the order of `Pose`."""
        (means, stds), add = _halves(self._head(name)), self._quantities.add
        return [add(part, order=1) for part in _halves(means)] + [add(part, "log", order=1) for part in _halves(stds)]

    def _pack_model(self, plan: list[range], disengage: list[range]) -> ModelV2:
        model, columns = ModelV2(), list(map(self._packer.array, plan))
        model.position, model.velocity, model.acceleration, model.orientation, model.orientationRate = (
            XYZT(columns[n], columns[n + 1], columns[n + 2], packed(PLAN_TIMES)) for n in range(0, PLAN_COLUMNS, 3)
        )
        model.position.xStd, model.position.yStd, model.position.zStd = columns[PLAN_COLUMNS:]
        model.laneLines, model.laneLineStds = self._pack_lines("lane_lines")
        model.roadEdges, model.roadEdgeStds = self._pack_lines("road_edges")
        model.laneLineProbs = self._array(self._head("lane_lines_prob")[1::2], "logit")
        for slot in range(len(LEAD_SLOT_TIMES)):
            self._pack_lead(model, slot)
        if "sim_pose" in self._layout:
            model.temporalPose = Pose(*map(self._packer.array, self._add_pose("sim_pose")))
        model.meta = Meta(
            self._probability(self._head("meta")[0]),
            self._array(self._head("desire_state"), "desire"),
            self._array(self._head("desire_pred"), "desire"),
            DisengagePredictions(packed(DISENGAGE_TIMES), *map(self._packer.array, disengage)),
        )
        return model

    def _pack_lines(self, name: str) -> tuple[list[XYZT], Any]:
        means, stds = _halves(self._head(name))
        points = [means[start : start + LINE_FLOATS] for start in range(0, len(means), LINE_FLOATS)]
        lines = [XYZT(packed(LINE_DISTANCES), self._array(yz[::2]), self._array(yz[1::2])) for yz in points]
        return lines, self._array(stds[::LINE_FLOATS], "log")

    def _pack_lead(self, model: ModelV2, slot: int) -> None:
        head, slots, among = self._head("lead"), len(LEAD_SLOT_TIMES), None
        if count := LEAD_HYPOTHESES.get(len(head)):
            size = len(head) // count
            among = Hypotheses(head[size - slots + slot :: size], size)
            means, stds = _halves(head[: size - slots])
        else:
            size = len(head) // 2 // slots
            means, stds = (half[size * slot :][:size] for half in _halves(head))
        times = LEAD_TIMES if len(means) > len(LEAD_ORDERS) else []  # the oldest models predict one point
        halves: list[tuple[range, Encoding]] = [(means, "value"), (stds, "log")]
        xyva, xyva_stds = (
            [self._quantities.add(half[n::4], encoding, order, times, among) for n, order in enumerate(LEAD_ORDERS)]
            for half, encoding in halves
        )
        probability, array = self._probability(self._head("lead_prob")[slot]), self._packer.array
        if times:
            tracks = (array(track) for pair in zip(xyva, xyva_stds, strict=True) for track in pair)
            model.leadsV3.append(Lead(probability, LEAD_SLOT_TIMES[slot], packed(times), *tracks))
        else:
            point, spread = (array([track[0] for track in tracks]) for tracks in (xyva, xyva_stds))
            model.leads.append(LeadPoint(probability, LEAD_SLOT_TIMES[slot], point, spread))

    def _pack_odometry(self, pose: list[range]) -> CameraOdometry:
        odometry = CameraOdometry()
        odometry.trans, odometry.rot, odometry.transStd, odometry.rotStd = map(self._packer.array, pose)
        means, stds = _halves(self._head("wide_from_device_euler"))
        odometry.wideFromDeviceEuler, odometry.wideFromDeviceEulerStd = self._array(means), self._array(stds, "log")
        means, stds = (half[:3] for half in _halves(self._head("road_transform")))
        odometry.roadTransformTrans, odometry.roadTransformTransStd = self._array(means), self._array(stds, "log")
        return odometry


def _halves(block: range) -> tuple[range, range]:
    """Most heads are means, followed by as many logarithms of standard deviations."""
    return block[: len(block) // 2], block[len(block) // 2 :]
