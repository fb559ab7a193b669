"""What the network predicts, and the truth that it is taught for each of those."""

from dataclasses import dataclass
from math import prod

import numpy as np

from tools.simulator.dice import Array
from tools.simulator.truth import Truth
from tools.starter.plan import follow, keep_lane

TIMES, DISTANCES = (end * np.linspace(0, 1, 33) ** 2 for end in (10, 192))  # supercombo's grids
KNOTS = slice(None, None, 4)  # the network predicts every fourth point, and the export interpolates
NEAR_FIRST = np.array([3, 2, 2, 1.5, 1, 0.5, 0.25, 0.1, 0.05])
LINE_SHARES = np.array([[0.5, 0.1], [3, 0.6], [3, 0.6], [0.5, 0.1], [0.6, 0.05], [0.6, 0.05]])  # y and z of each


@dataclass(frozen=True)
class Target:
    shape: tuple[int, ...]
    weight: float  # in the loss, shared among the elements
    shares: Array | float = 1.0
    lateral: Array | float = 1.0  # -1 for what changes sign in a mirror
    needs_lead: bool = False


# Each of these has a mean and a spread.
MEASURES = {
    "speed": Target((1,), 6),
    "turn_rates": Target((3,), 2, np.array([0.3, 1, 1.5]), lateral=np.array([-1, 1, -1])),
    "direction": Target((2,), 1.5, lateral=np.array([-1, 1])),
    "sideways_speed": Target((2,), 2, lateral=np.array([-1, 1])),
    "height": Target((1,), 1),
    "lines": Target((6, 9, 2), 12, LINE_SHARES[:, None] * NEAR_FIRST[:, None], lateral=np.array([-1, 1])),
    "plan_position": Target((9, 3), 1, NEAR_FIRST[:, None], lateral=np.array([1, -1, 1])),
    "plan_speed_change": Target((9,), 0.3, NEAR_FIRST),
    "plan_acceleration": Target((9,), 0.3, NEAR_FIRST),
    "plan_turn": Target((9, 4), 1, NEAR_FIRST[:, None], lateral=-1),  # sideways speed and acceleration, yaw, its rate
    "lead_log_distance": Target((1,), 9, needs_lead=True),
    "lead_closing": Target((1,), 2.5, needs_lead=True),
    "lead_looming": Target((1,), 2, needs_lead=True),  # closing speed over distance: what a pair of pictures shows
    "lead_acceleration": Target((1,), 2, needs_lead=True),
    "lead": Target((6, 4), 2, np.array([[8], [2], [1], [0.5], [0.3], [0.2]]), np.array([1, -1, 1, 1]), needs_lead=True),
}
# Each of these has a probability.
EVENTS = {
    "lead_present": Target((1,), 3),
    "lines_painted": Target((4,), 3),
    "drifting": Target((2,), 1.5),
    "hard_braking": Target((3,), 3),  # over 3, 4 and 5 m/s^2 within two seconds
}
TARGETS = MEASURES | EVENTS
_ends = np.cumsum([prod(target.shape) for target in TARGETS.values()]).tolist()
COLUMNS = {name: slice(end - prod(TARGETS[name].shape), end) for name, end in zip(TARGETS, _ends, strict=True)}
MEASURE_COUNT, COUNT = _ends[len(MEASURES) - 1], _ends[-1]
MIRRORED_ORDER = {"lines": [3, 2, 1, 0, 5, 4], "lines_painted": [3, 2, 1, 0], "drifting": [1, 0]}


def per_column(values: dict[str, Array | float]) -> Array:
    return np.concatenate([np.broadcast_to(values[name], target.shape).ravel() for name, target in TARGETS.items()])


def loss_weights() -> Array:
    shares = {name: np.broadcast_to(target.shares, target.shape) for name, target in TARGETS.items()}
    return per_column({name: TARGETS[name].weight * share / share.sum() for name, share in shares.items()})


def mirrored(labels: Array) -> Array:
    """The labels of the same pictures seen in a mirror."""
    order = np.arange(labels.shape[-1])
    for name, rows in MIRRORED_ORDER.items():
        order[COLUMNS[name]] = order[COLUMNS[name]].reshape(len(rows), -1)[rows].ravel()
    flipped = labels[..., order]
    flipped[..., :COUNT] *= per_column({name: target.lateral for name, target in TARGETS.items()})
    return flipped


def labels_of(truth: Truth) -> Array:
    """A row for each drive and time: the COLUMNS, then whether the moment is fit to learn from."""
    lead, direction = truth.lead(), truth.direction()
    distances, speeds, accelerations = follow(truth.speed, lead, TIMES)
    speed = speeds[..., KNOTS]
    position, yaw, curvature = keep_lane(truth, distances[..., KNOTS])
    hardest = -accelerations[..., TIMES < 2].min(-1, keepdims=True)
    values = {
        "speed": truth.speed * direction[..., :1],
        "turn_rates": truth.turn_rates(),
        "direction": direction[..., 1:],
        "sideways_speed": truth.speed * direction[..., 1:],
        "height": np.broadcast_to(truth.drives.camera_height, truth.speed.shape),
        "lines": truth.lines(DISTANCES[KNOTS]),
        "plan_position": position,
        "plan_speed_change": speed - speed[..., :1],
        "plan_acceleration": accelerations[..., KNOTS],
        "plan_turn": np.stack([speed * np.sin(yaw), speed**2 * curvature, yaw, speed * curvature], -1),
        "lead_log_distance": np.log(lead.x[..., :1]),
        "lead_closing": truth.speed - lead.speed[..., :1],
        "lead_looming": (truth.speed - lead.speed[..., :1]) / np.maximum(lead.x[..., :1], 10),
        "lead_acceleration": lead.acceleration[..., :1],
        "lead": np.stack([lead.x - lead.x[..., :1], lead.y, lead.speed, lead.acceleration], -1),
        "lead_present": lead.present,
        "lines_painted": truth.lines_painted(),
        "drifting": truth.drifting(),
        "hard_braking": hardest > np.array([3, 4, 5]),
    }
    columns = [values[name].reshape(*truth.speed.shape[:2], -1) for name in TARGETS]
    return np.concatenate([*columns, ~truth.collided()], -1, dtype=np.float32)
