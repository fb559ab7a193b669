"""Decoding one output vector. Nothing here depends on earlier frames."""

import math

import numpy as np
from numpy.typing import NDArray

from messaging import XYZT, CameraOdometry, DisengagePredictions, Lead, LeadPoint, Meta, ModelV2, Pose
from modeld.models.layouts import Layout

Values = NDArray[np.float32]

PLAN_TIMES = [10 * (index / 32) ** 2 for index in range(33)]  # s
LINE_DISTANCES = [192 * (index / 32) ** 2 for index in range(33)]  # m
LEAD_TIMES = [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]
LEAD_SLOT_TIMES = [0.0, 2.0, 4.0]
DISENGAGE_TIMES = [2.0, 4.0, 6.0, 8.0, 10.0]
LARGEST_EXPONENT = 11

# How often each quantity is divided by time: the plan's position, velocity, acceleration, orientation and its rate,
# and a lead's x, y, v and a.
PLAN_ORDERS = np.repeat(np.array([0, 1, 2, 0, 1], np.float32), 3)
LEAD_ORDERS = np.array([0, 0, 1, 2], np.float32)

# By head size: the number of hypotheses, of which the best is chosen; 1 is a plain Gaussian block.
PLAN_HYPOTHESES = {4955: 5, 990: 1}
LEAD_HYPOTHESES = {55: 5, 255: 5, 102: 2, 144: 1}
# By head size: the stride of the six disengage probabilities, and where gas and brake presses lie.
META_LAYOUTS = {
    32: (6, slice(0), slice(0)),
    48: (7, slice(7, 36, 7), slice(0)),
    55: (6, slice(31, 55, 4), slice(32, 55, 4)),
}


def _exp(values: Values) -> Values:
    return np.exp(np.minimum(values, LARGEST_EXPONENT))


def _sigmoid(logits: Values) -> list[float]:
    return (1 / (1 + _exp(-logits))).tolist()  # type: ignore[no-any-return]


def _softmax_rows(logits: Values) -> list[float]:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (weights / weights.sum(axis=1, keepdims=True)).ravel().tolist()  # type: ignore[no-any-return]


def _retime(track: Values, times: list[float], orders: Values, scale: float) -> Values:
    """A trajectory [..., time, quantity] whose second lasts `scale` real ones, at the same `times` in real seconds."""
    if scale == 1:
        return track
    grid = np.array(times)
    wanted = grid / scale
    after = np.clip(np.searchsorted(grid, wanted), 1, len(grid) - 1)
    share = ((wanted - grid[after - 1]) / (grid[after] - grid[after - 1]))[:, None]
    share = np.where(orders == 0, share, np.minimum(share, 1))  # past the end, rates hold and positions go on
    earlier, later = track[..., after - 1, :], track[..., after, :]
    return ((earlier + share * (later - earlier)) / scale**orders).astype(np.float32)  # type: ignore[no-any-return]


class Output:
    """A model's output vector, read head by head.

    `time_scale` is the true spacing of the image pair over the spacing that the model assumes. At 2, everything
    seems to it to move twice as fast as it does; every quantity that involves time is corrected for that.
    """

    def __init__(self, vector: Values, layout: Layout, time_scale: float = 1.0) -> None:
        self.heads = {head: vector[span] for head, span in layout.items()}
        self.time_scale = time_scale

    def messages(self, line_times: bool) -> tuple[ModelV2, CameraOdometry]:
        model = ModelV2(meta=self._meta())
        self._fill_plan(model)
        self._fill_leads(model)
        times = _arrival_times(model.position.x) if line_times else []
        model.laneLines, model.laneLineStds = self._lines("lane_lines", times)
        model.roadEdges, model.roadEdgeStds = self._lines("road_edges", times)
        model.laneLineProbs = _sigmoid(self.heads["lane_lines_prob"][1::2])
        if "sim_pose" in self.heads:
            model.temporalPose = Pose(*self._pose("sim_pose"))
        return model, self._odometry()

    def _fill_plan(self, model: ModelV2) -> None:
        head = self.heads["plan"]
        groups = head.reshape(PLAN_HYPOTHESES[head.size], -1)
        means, log_stds = groups[groups[:, -1].argmax(), :990].reshape(2, 33, 15)
        columns = _retime(means, PLAN_TIMES, PLAN_ORDERS, self.time_scale).T.tolist()
        stds = _retime(_exp(log_stds[:, :3]), PLAN_TIMES, PLAN_ORDERS[:3], self.time_scale)
        model.position, model.velocity, model.acceleration, model.orientation, model.orientationRate = (
            XYZT(columns[first], columns[first + 1], columns[first + 2], PLAN_TIMES) for first in range(0, 15, 3)
        )
        model.position.xStd, model.position.yStd, model.position.zStd = np.abs(stds).T.tolist()

    def _lines(self, head: str, times: list[float]) -> tuple[list[XYZT], list[float]]:
        means, log_stds = self.heads[head].reshape(2, -1, 33, 2)
        lines = [XYZT(LINE_DISTANCES, y, z, times) for y, z in means.transpose(0, 2, 1).tolist()]
        return lines, _exp(log_stds[:, 0, 0]).tolist()

    def _fill_leads(self, model: ModelV2) -> None:
        head = self.heads["lead"]
        if LEAD_HYPOTHESES[head.size] == 1:
            means, log_stds = head.reshape(2, 3, 6, 4)
        else:
            groups = head.reshape(LEAD_HYPOTHESES[head.size], -1)
            means, log_stds = groups[groups[:, -3:].argmax(axis=0), :-3].reshape(3, 2, -1, 4).swapaxes(0, 1)
        both = np.array([means, _exp(log_stds)])
        slots = zip(_sigmoid(self.heads["lead_prob"]), LEAD_SLOT_TIMES, strict=True)
        if means.shape[1] == 1:  # the oldest models predict one point, not a trajectory
            points, stds = (both[:, :, 0] / self.time_scale**LEAD_ORDERS).tolist()
            model.leads = [LeadPoint(*slot, point, std) for slot, point, std in zip(slots, points, stds, strict=True)]
            return
        both = _retime(both, LEAD_TIMES, LEAD_ORDERS, self.time_scale)
        np.abs(both[1], out=both[1])
        tracks = both.transpose(1, 3, 0, 2).reshape(3, 8, 6).tolist()  # x, xStd, y, yStd, ...
        model.leadsV3 = [Lead(*slot, LEAD_TIMES, *track) for slot, track in zip(slots, tracks, strict=True)]

    def _meta(self) -> Meta:
        probabilities = _sigmoid(self.heads["meta"])
        stride, gas_press, brake_press = META_LAYOUTS[len(probabilities)]
        gas, brake, steer, hard_3, hard_4, hard_5 = (probabilities[first::stride][:5] for first in range(1, 7))
        presses = probabilities[gas_press], probabilities[brake_press]
        disengage = DisengagePredictions(DISENGAGE_TIMES, brake, gas, steer, hard_3, hard_4, hard_5, *presses)
        desires = _softmax_rows(np.concatenate([self.heads["desire_state"], self.heads["desire_pred"]]).reshape(5, 8))
        return Meta(probabilities[0], desires[:8], desires[8:], disengage)

    def _gaussian(self, head: str) -> tuple[list[float], list[float]]:
        values = self.heads[head].tolist()
        half = len(values) // 2
        return values[:half], [math.exp(min(value, LARGEST_EXPONENT)) for value in values[half:]]

    def _pose(self, head: str) -> tuple[list[float], list[float], list[float], list[float]]:
        means, stds = ([rate / self.time_scale for rate in rates] for rates in self._gaussian(head))
        return means[:3], means[3:], stds[:3], stds[3:]

    def _odometry(self) -> CameraOdometry:
        odometry = CameraOdometry()
        odometry.trans, odometry.rot, odometry.transStd, odometry.rotStd = self._pose("pose")
        if "wide_from_device_euler" in self.heads:
            odometry.wideFromDeviceEuler, odometry.wideFromDeviceEulerStd = self._gaussian("wide_from_device_euler")
        if "road_transform" in self.heads:
            means, stds = self._gaussian("road_transform")
            odometry.roadTransformTrans, odometry.roadTransformTransStd = means[:3], stds[:3]
        return odometry


def _arrival_times(plan_x: list[float]) -> list[float]:
    """When the plan reaches each of LINE_DISTANCES. The list ends at the first that it does not reach."""
    times, step = [0.0], 0
    for distance in LINE_DISTANCES[1:]:
        while step < 32 and plan_x[step + 1] < distance:
            step += 1
        if step == 32:
            return [*times, PLAN_TIMES[-1]]
        travelled = plan_x[step + 1] - plan_x[step]
        share = (distance - plan_x[step]) / travelled if travelled else 0.0
        times.append(PLAN_TIMES[step] + share * (PLAN_TIMES[step + 1] - PLAN_TIMES[step]))
    return times
