"""Decoding one output vector. Nothing here depends on earlier frames.

This is plain Python on purpose. The arrays are tiny and end up as lists, and after 50 ms of sleep each distinct numpy
call costs more in cache misses than the arithmetic that it would save.
"""

from math import exp

import numpy as np
from numpy.typing import NDArray

from messaging import XYZT, CameraOdometry, DisengagePredictions, Lead, LeadPoint, Meta, ModelV2, Pose
from modeld.decoding.timing import (
    DISENGAGE_TIMES,
    LEAD_SLOT_TIMES,
    LEAD_TIMES,
    LINE_DISTANCES,
    PLAN_TIMES,
    arrival_times,
    retime,
)
from modeld.models.layouts import Layout

LARGEST_EXPONENT = 11.0
PLAN_COLUMNS, PLAN_FLOATS, LINE_FLOATS, DESIRES = 15, 33 * 15, 33 * 2, 8

# How often each quantity is divided by time: the plan's position, velocity, acceleration, orientation and its rate,
# then the position's deviations; and a lead's x, y, v and a.
PLAN_ORDERS = [order for order in (0, 1, 2, 0, 1, 0) for _ in "xyz"]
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


class Output:
    """A model's output vector, read head by head.

    `time_scale` is the true spacing of the image pair over the spacing that the model assumes. At 2, everything
    seems to it to move twice as fast as it does; every quantity that involves time is corrected for that.
    """

    def __init__(self, vector: NDArray[np.float32], layout: Layout, time_scale: float = 1.0) -> None:
        self._floats, self._layout = vector.data, layout
        self.time_scale = time_scale

    def head(self, name: str) -> list[float]:
        """Empty if the model has no such head."""
        return self._read(self._layout[name]) if name in self._layout else []

    def messages(self, line_times: bool) -> tuple[ModelV2, CameraOdometry]:
        model = ModelV2(meta=self._meta())
        self._fill_plan(model)
        self._fill_leads(model)
        times = arrival_times(model.position.x) if line_times else []
        model.laneLines, model.laneLineStds = self._lines("lane_lines", times)
        model.roadEdges, model.roadEdgeStds = self._lines("road_edges", times)
        model.laneLineProbs = _sigmoid(self.head("lane_lines_prob")[1::2])
        if "sim_pose" in self._layout:
            model.temporalPose = Pose(*self._pose("sim_pose"))

        odometry = CameraOdometry()
        odometry.trans, odometry.rot, odometry.transStd, odometry.rotStd = self._pose("pose")
        odometry.wideFromDeviceEuler, odometry.wideFromDeviceEulerStd = _gaussian(self.head("wide_from_device_euler"))
        means, stds = _gaussian(self.head("road_transform"))
        odometry.roadTransformTrans, odometry.roadTransformTransStd = means[:3], stds[:3]
        return model, odometry

    def _read(self, span: slice) -> list[float]:
        return self._floats[span].tolist()  # type: ignore[return-value]  # typeshed takes every memoryview for bytes

    def _fill_plan(self, model: ModelV2) -> None:
        start, stop = self._layout["plan"].start, self._layout["plan"].stop
        if hypotheses := PLAN_HYPOTHESES.get(stop - start):
            size = (stop - start) // hypotheses
            start += size * _best(self._read(slice(start + size - 1, stop, size)))
        middle, end = start + PLAN_FLOATS, start + 2 * PLAN_FLOATS
        columns = [self._read(slice(start + column, middle, PLAN_COLUMNS)) for column in range(PLAN_COLUMNS)]
        columns += [_exp(self._read(slice(middle + column, end, PLAN_COLUMNS))) for column in range(3)]
        columns = retime(columns, PLAN_ORDERS, PLAN_TIMES, self.time_scale)
        model.position, model.velocity, model.acceleration, model.orientation, model.orientationRate = (
            XYZT(columns[first], columns[first + 1], columns[first + 2], PLAN_TIMES) for first in range(0, 15, 3)
        )
        model.position.xStd, model.position.yStd, model.position.zStd = map(self._deviations, columns[15:])

    def _lines(self, head: str, times: list[float]) -> tuple[list[XYZT], list[float]]:
        span = self._layout[head]
        middle = (span.start + span.stop) // 2
        lines = []
        for start in range(span.start, middle, LINE_FLOATS):
            points = self._read(slice(start, start + LINE_FLOATS))
            lines.append(XYZT(LINE_DISTANCES, points[::2], points[1::2], times))
        return lines, _exp(self._read(slice(middle, span.stop, LINE_FLOATS)))

    def _fill_leads(self, model: ModelV2) -> None:
        head, slots = self.head("lead"), len(LEAD_SLOT_TIMES)
        for slot, probability in enumerate(_sigmoid(self.head("lead_prob"))):
            if hypotheses := LEAD_HYPOTHESES.get(len(head)):
                size = len(head) // hypotheses
                start = size * _best(head[size - slots + slot :: size])
                means, stds = _gaussian(head[start : start + size - slots])
            else:
                size = len(head) // 2 // slots
                means, stds = head[size * slot :][:size], _exp(head[size * (slots + slot) :][:size])
            if len(means) == len(LEAD_ORDERS):  # the oldest models predict one point, not a trajectory
                units = [self.time_scale**-order for order in LEAD_ORDERS]
                point, spread = (
                    [value * unit for value, unit in zip(each, units, strict=True)] for each in (means, stds)
                )
                model.leads.append(LeadPoint(probability, LEAD_SLOT_TIMES[slot], point, spread))
                continue
            tracks = [values[column::4] for values in (means, stds) for column in range(4)]
            x, y, v, a, *spreads = retime(tracks, LEAD_ORDERS * 2, LEAD_TIMES, self.time_scale)
            x_std, y_std, v_std, a_std = map(self._deviations, spreads)
            lead = Lead(probability, LEAD_SLOT_TIMES[slot], LEAD_TIMES, x, x_std, y, y_std, v, v_std, a, a_std)
            model.leadsV3.append(lead)

    def _deviations(self, stds: list[float]) -> list[float]:
        """Extended past its end, a shrinking deviation would turn negative."""
        return stds if self.time_scale >= 1 else list(map(abs, stds))

    def _meta(self) -> Meta:
        probabilities = _sigmoid(self.head("meta"))
        stride, gas_press, brake_press = META_LAYOUTS[len(probabilities)]
        gas, brake, steer, hard_3, hard_4, hard_5 = (probabilities[first::stride][:5] for first in range(1, 7))
        presses = probabilities[gas_press], probabilities[brake_press]
        disengage = DisengagePredictions(DISENGAGE_TIMES, brake, gas, steer, hard_3, hard_4, hard_5, *presses)
        desires = _softmax_rows(self.head("desire_state")), _softmax_rows(self.head("desire_pred"))
        return Meta(probabilities[0], *desires, disengage)

    def _pose(self, head: str) -> tuple[list[float], list[float], list[float], list[float]]:
        means, stds = ([rate / self.time_scale for rate in rates] for rates in _gaussian(self.head(head)))
        return means[:3], means[3:], stds[:3], stds[3:]


def _exp(values: list[float]) -> list[float]:
    return [exp(value if value < LARGEST_EXPONENT else LARGEST_EXPONENT) for value in values]


def _sigmoid(logits: list[float]) -> list[float]:
    return [1 / (1 + exp(-logit if logit > -LARGEST_EXPONENT else LARGEST_EXPONENT)) for logit in logits]


def _softmax_rows(logits: list[float]) -> list[float]:
    probabilities = []
    for start in range(0, len(logits), DESIRES):
        row = logits[start : start + DESIRES]
        largest = max(row)
        weights = [exp(logit - largest) for logit in row]
        total = sum(weights)
        probabilities += [weight / total for weight in weights]
    return probabilities


def _gaussian(block: list[float]) -> tuple[list[float], list[float]]:
    """The means and standard deviations of a block of means followed by as many logarithms of deviations."""
    half = len(block) // 2
    return block[:half], _exp(block[half:])


def _best(logits: list[float]) -> int:
    return logits.index(max(logits))
