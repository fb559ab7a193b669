"""What a perfect model would say about a drive, in the camera's frame: x forward, y right, z down."""

from dataclasses import dataclass

import numpy as np

from tools.simulator.dice import Array
from tools.simulator.drives import Drives, Pose, camera_from_road
from tools.simulator.road import MOST_LANES_BESIDE
from tools.simulator.things import ahead_of

LEAD_TIMES = np.arange(0, 12, 2)
LEAD_RANGE = 130.0
PAIR_SECONDS = 0.2  # turn rates are means over the time between a model's two pictures


@dataclass(frozen=True)
class Lead:
    """The nearest vehicle in the car's lane, at LEAD_TIMES from now. Positions are from where the camera is now."""

    present: Array
    x: Array
    y: Array
    speed: Array
    acceleration: Array


class Truth:
    """The truth at these times, for a camera with these mount angles (zero for the calibrated frame)."""

    def __init__(self, drives: Drives, times: Array, mount: Array) -> None:
        self.drives, self.time = drives, times[None, :, None]
        self.pose = drives.pose(self.time)
        self.speed = drives.travel.speed(self.time)
        self._turn = camera_from_road(self.pose, mount)

    def locate(self, ahead: Array, offset: Array) -> Array:
        """Points on the road's surface, with (x, y, z) as a last axis."""
        road, position = self.drives.road, self.pose.position
        right = offset - self.pose.offset + road.bends.departure(position, ahead)
        down = self.drives.camera_height - road.hills.departure(position, ahead)
        points: Array = np.stack(np.broadcast_arrays(ahead, right, down), -1) @ self._turn.swapaxes(-1, -2)
        return points

    def lines(self, distances: Array) -> Array:
        """(y, z) of the four nearest lane lines from left to right, then of the two road edges."""
        road, along = self.drives.road, self.pose.position + distances
        offsets = [(self.pose.lane + lanes) * road.lane_width(along) for lanes in (-1.5, -0.5, 0.5, 1.5)]
        offsets += [road.edge(along, side) for side in (0, 1)]
        return np.stack([self.locate(distances, offset)[..., 1:] for offset in offsets], 2)

    def lines_painted(self) -> Array:
        painted = np.pad(self.drives.road.painted, [(0, 0), (0, 0), (2, 2)])
        return np.take_along_axis(painted, self.pose.lane.astype(int) + MOST_LANES_BESIDE + np.arange(1, 5), -1)

    def direction(self) -> Array:
        """The unit vector of travel."""
        heading = self.pose.angles[..., 2:] - self.drives.bounce(self.time)[..., 2:]
        direction: Array = self._turn[..., 0] * np.cos(heading) + self._turn[..., 1] * np.sin(heading)
        return direction

    def turn_rates(self) -> Array:
        """Roll, pitch and yaw rates."""
        before = self.drives.pose(self.time - PAIR_SECONDS)
        rates: Array = (self._attitude(self.pose) - self._attitude(before)) / PAIR_SECONDS
        return rates

    def drifting(self) -> Array:
        """Whether the car, going on as it is, has a wheel on the left or the right line within a second."""
        width = self.drives.road.lane_width(self.pose.position)
        sideways = self.speed * self.pose.angles[..., 2:] * [-1, 1]
        from_centre = (self.pose.offset - self.pose.lane * width) * [-1, 1]
        drifting: Array = (sideways > 0.15) & (from_centre + sideways > width / 2 - 0.9)
        return drifting

    def collided(self) -> Array:
        """Whether a vehicle is where the car is: simulated drivers do not avoid each other."""
        ahead, lanes = self._traffic()
        near = (ahead < 3) & (ahead > -self.drives.traffic.size[..., 2])
        beside = np.abs(lanes - self.drives.steering(self.pose.position)) > 0.55
        collided: Array = (self.drives.traffic.present & near & ~beside).any(-1, keepdims=True)
        return collided

    def lead(self) -> Lead:
        traffic = self.drives.traffic
        ahead, lanes = self._traffic()
        in_lane = traffic.present & (np.abs(lanes - self.pose.lane) < 0.55) & (ahead > 1) & (ahead < LEAD_RANGE)
        nearest = np.where(in_lane, ahead, np.inf).argmin(-1)[..., None]

        def of_lead(values: Array) -> Array:
            return np.take_along_axis(values, nearest, -1)

        motions = (traffic.travel.position, traffic.travel.speed, traffic.travel.acceleration)
        position, speed, acceleration = (
            np.concatenate([of_lead(motion(self.time + later)) for later in LEAD_TIMES], -1) for motion in motions
        )
        x = np.maximum(of_lead(ahead), 1) + position - position[..., :1]
        y = self.locate(x, of_lead(lanes) * self.drives.road.lane_width(self.pose.position + x))[..., 1]
        return Lead(of_lead(in_lane), x, y, speed, acceleration)

    def _traffic(self) -> tuple[Array, Array]:
        position = self.drives.traffic.travel.position(self.time)
        return ahead_of(self.pose.position, position), self.drives.traffic.steering(position)

    def _attitude(self, pose: Pose) -> Array:
        grade, heading = self.drives.road.hills(pose.position, 1), self.drives.road.bends(pose.position, 1)
        attitude: Array = pose.angles + np.concatenate([np.zeros_like(grade), grade, heading], -1)
        return attitude
