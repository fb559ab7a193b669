"""A batch of seeded drives: road, car, traffic, scenery and looks."""

from dataclasses import dataclass

import numpy as np

from tools.simulator.dice import Array, Dice
from tools.simulator.looks import Look, draw_look
from tools.simulator.motion import Steering, Travel, Wave
from tools.simulator.road import Road
from tools.simulator.things import Scenery, Traffic

LEVEL = np.zeros(3)  # the mount angles of the calibrated frame
DIVE = 0.002  # radians of pitch for each m/s^2


@dataclass(frozen=True)
class Pose:
    """Where the camera is, and how the car is turned against the road under it."""

    position: Array
    offset: Array
    lane: Array
    angles: Array  # roll, pitch and yaw


@dataclass
class Drives:
    road: Road
    travel: Travel
    steering: Steering
    camera_height: Array
    bounce: Wave
    traffic: Traffic
    scenery: Scenery
    look: Look

    @classmethod
    def draw(cls, seed: int, count: int, seconds: float, speed: float | None = None) -> "Drives":
        """Drives whose events (braking, lane changes) fall within about this many seconds."""
        dice = Dice(np.random.default_rng(seed), (count, 1, 1))
        any_speed = np.where(dice.chance(0.15), dice.sometimes(0.75, 0, 9), dice.uniform(7, 38))
        cruise = any_speed if speed is None else np.full(dice.shape, speed)
        road = Road.draw(dice, cruise)
        travel = Travel.draw(dice, np.zeros(dice.shape), cruise, seconds, hard_braking=0.03)

        side = dice.sign()
        lanes_free = np.where(side < 0, road.lanes_beside[..., :1] - road.oncoming_lanes, road.lanes_beside[..., 1:])
        change = side * dice.chance(0.27) * np.where(lanes_free > 0, 1, 0.35)  # with no lane to go to, it is a drift
        roughness = dice.log_uniform(0.0004, 0.003) * np.minimum(cruise / 10, 1)
        return cls(
            road=road,
            travel=travel,
            steering=Steering.draw(dice, np.zeros(dice.shape), change, travel, seconds),
            camera_height=1.32 * np.exp(dice.normal(0.08)),
            bounce=Wave.draw(dice.each(3), roughness * [1.5, 1, 0.15], (0.25, 2.5), terms=3),
            traffic=Traffic.draw(dice, road, cruise, seconds),
            scenery=Scenery.draw(dice, road),
            look=draw_look(dice, road),
        )

    def pose(self, time: Array) -> Pose:
        position = self.travel.position(time)
        lanes, width = self.steering(position), self.road.lane_width(position)
        heading = self.steering(position + 0.5) * self.road.lane_width(position + 0.5)
        heading -= self.steering(position - 0.5) * self.road.lane_width(position - 0.5)
        dive = DIVE * (self.travel.speed(time) - self.travel.speed(time - 0.5)) / 0.5
        angles = self.bounce(time) + np.concatenate([np.zeros_like(dive), dive, heading], -1)
        return Pose(position, lanes * width, np.round(lanes), angles)


def rotation(angles: Array) -> Array:
    """Rz(yaw) Ry(pitch) Rx(roll) for each row of angles; x is forward, y right and z down."""
    matrices = np.eye(3)
    for axis in range(3):
        turn = np.tile(np.eye(3), (*angles.shape[:-1], 1, 1))
        first, second = (axis + 1) % 3, (axis + 2) % 3
        turn[..., first, first] = turn[..., second, second] = np.cos(angles[..., axis])
        turn[..., second, first] = np.sin(angles[..., axis])
        turn[..., first, second] = -np.sin(angles[..., axis])
        matrices = turn @ matrices
    return matrices


def camera_from_road(pose: Pose, mount: Array) -> Array:
    """Turns vectors in the road's frame at the car into the frame of a camera with these mount angles."""
    matrices: Array = rotation(mount) @ rotation(pose.angles).swapaxes(-1, -2)
    return matrices
