"""From the network's targets to supercombo's output heads.

Everything here is affine in its arguments, so the export can turn all of it into one matrix.
"""

import numpy as np

from tools.simulator.dice import Array
from tools.starter.targets import DISTANCES, KNOTS, TIMES

Values = dict[str, Array]

NEVER, UNKNOWN = -12.0, np.log(10)  # the logit and the log deviation of what the model was not taught
BRAKE_LOGITS = slice(4, 7)  # in meta, for the two-second horizon
LANE_CHANGES = slice(3, 5)  # among the desires


def spline(values: Array, grid: Array) -> Array:
    """The natural cubic spline through values at the grid's KNOTS, which are the first axis."""
    places = grid / grid[-1]
    knots = places[KNOTS]
    basis = np.column_stack([np.abs(places[:, None] - knots) ** 3, np.ones_like(places), places])
    system = np.vstack([basis[KNOTS], np.pad(basis[KNOTS, -2:].T, [(0, 0), (0, 2)])])
    return np.tensordot(basis @ np.linalg.inv(system)[:, : len(knots)], values, 1)


def straight(values: Array) -> Array:
    """Linear interpolation between the KNOTS, which are the first axis."""
    points = np.arange(len(TIMES))
    return np.tensordot(np.array([np.interp(points, points[KNOTS], row) for row in np.eye(len(values))]).T, values, 1)


def gaussian(mean: Array, log_deviation: Array) -> Array:
    return np.concatenate([mean.ravel(), log_deviation.ravel()])


def plan(mean: Values, spread: Values) -> Array:
    means, spreads = np.zeros((len(TIMES), 15)), np.full((len(TIMES), 15), UNKNOWN)
    means[:, :3] = spline(mean["plan_position"], TIMES)
    means[:, 3] = mean["speed"] + spline(mean["plan_speed_change"], TIMES)
    means[:, 6] = straight(mean["plan_acceleration"])
    means[:, [4, 7, 11, 14]] = spline(mean["plan_turn"], TIMES)
    # The plan starts at the camera, with no error whose logarithm could be interpolated.
    spreads[:, :3] = straight(np.vstack([spread["plan_position"][1] - 2, spread["plan_position"][1:]]))
    return gaussian(means, spreads)


def lead(mean: Values, spread: Values, distance: float) -> Array:
    means, spreads = mean["lead"].copy(), spread["lead"].copy()
    means[:, 0] += distance
    means[0, 2] = mean["speed"][0] - mean["lead_closing"][0]  # the closing speed is known better than either speed
    means[0, 3], spreads[0, 3] = mean["lead_acceleration"][0], spread["lead_acceleration"][0]
    spreads[0, 0] = spread["lead_log_distance"][0] + mean["lead_log_distance"][0]
    return gaussian(np.tile(means, (3, 1)), np.tile(spreads, (3, 1)))


def heads(mean: Values, spread: Values, lead_distance: float) -> Values:
    """`spread` holds logarithms of standard deviations; for events, `mean` holds logits."""
    lines = spline(mean["lines"].swapaxes(0, 1), DISTANCES).swapaxes(0, 1)
    line_spreads = straight(spread["lines"].swapaxes(0, 1)).swapaxes(0, 1)
    meta = np.full(55, NEVER)
    meta[0], meta[BRAKE_LOGITS] = 0, mean["hard_braking"]
    no_desire = np.where(np.arange(8) == 0, 0, NEVER)
    drift = no_desire.copy()
    drift[LANE_CHANGES] = mean["drifting"]
    pose = ("speed", "sideways_speed", "turn_rates")
    on_road = np.arange(6) == 2
    return {
        "meta": meta,
        "desire_pred": np.tile(drift, 4),
        "pose": np.concatenate([values[name] for values in (mean, spread) for name in pose]),
        "wide_from_device_euler": gaussian(np.zeros(3), np.full(3, UNKNOWN)),
        "road_transform": gaussian(on_road * mean["height"], np.where(on_road, spread["height"], UNKNOWN)),
        "lane_lines": gaussian(lines[:4], line_spreads[:4]),
        "lane_lines_prob": np.outer(mean["lines_painted"], [-1, 1]).ravel(),
        "road_edges": gaussian(lines[4:], line_spreads[4:]),
        "lead": lead(mean, spread, lead_distance),
        "lead_prob": np.tile(mean["lead_present"], 3),
        "plan": plan(mean, spread),
        "desire_state": no_desire,
    }
