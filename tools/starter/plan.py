"""The plan that the starter model is taught: return to the middle of the lane, hold the speed, slow for the lead."""

import numpy as np

from tools.simulator.dice import Array
from tools.simulator.truth import Lead, Truth

STANDSTILL_GAP = 6.0  # metres from the camera
HEADWAY = 1.2  # seconds
GENTLE, HARDEST = 1.2, 8.0  # braking, m/s^2


def needed_braking(gap: Array, speed: Array, lead_speed: Array, lead_braking: Array) -> Array:
    """Gentle braking restores the headway; anything harder is only what avoids the lead."""
    room = np.maximum(gap - STANDSTILL_GAP - 0.3 * speed, 0.5)
    closing = np.maximum(speed - lead_speed, 0)
    to_match_speed = closing**2 / (2 * room)
    to_stop_behind = speed**2 / (2 * room + lead_speed**2 / np.maximum(lead_braking, 0.01))
    too_close = 0.1 * (STANDSTILL_GAP + HEADWAY * speed - gap) + 0.4 * (speed - lead_speed)
    braking: Array = np.maximum.reduce([to_match_speed, to_stop_behind, too_close.clip(0, GENTLE)]).clip(0, HARDEST)
    return braking


def follow(speed: Array, lead: Lead, times: Array) -> tuple[Array, Array, Array]:
    """Distance, speed and acceleration at each of the times, if the lead goes on braking as it does now."""
    gap, lead_speed = lead.x[..., :1], np.maximum(lead.speed[..., :1], 0)
    lead_braking = np.maximum(-lead.acceleration[..., :1], 0)
    distance, speed, steps = np.zeros_like(speed), np.maximum(speed, 0), []
    for step in np.diff(times, append=times[-1] + 1):
        braking = np.minimum(lead.present * needed_braking(gap, speed, lead_speed, lead_braking), speed / step)
        steps.append((distance, speed, -braking))
        moved = (speed - braking * step / 2) * step
        slowed = np.maximum(lead_speed - lead_braking * step, 0)
        gap = gap + (lead_speed + slowed) / 2 * step - moved
        distance, speed, lead_speed = distance + moved, speed - braking * step, slowed
    distances, speeds, accelerations = (np.concatenate(column, -1) for column in zip(*steps, strict=True))
    return distances, speeds, accelerations


def keep_lane(truth: Truth, distance: Array) -> tuple[Array, Array, Array]:
    """Position, heading and curvature along a path that eases from the car's own course into the lane's middle."""
    pose, road = truth.pose, truth.drives.road
    easing = np.maximum(1.2 * truth.speed, 8)
    error = pose.offset - pose.lane * road.lane_width(pose.position)

    def point(ahead: Array) -> Array:
        remaining = (error + (pose.angles[..., 2:] + error / easing) * ahead) * np.exp(-ahead / easing)
        return truth.locate(ahead, pose.lane * road.lane_width(pose.position + ahead) + remaining)

    before, here, after = (point(distance + step) for step in (-1, 0, 1))
    heading = np.arctan((after - before)[..., 1] / 2)
    return here - point(np.zeros(1)), heading - heading[..., :1], (after - 2 * here + before)[..., 1]
