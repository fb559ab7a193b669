"""The road's shape and layout.

A place is a distance along the road and an offset to the right of lane 0's centre. Seen from the car, bends and hills
shear the world sideways and upwards instead of turning it: that keeps rays cheap, and errs only in tight bends.
"""

from dataclasses import dataclass

import numpy as np

from tools.simulator.dice import Array, Dice
from tools.simulator.motion import Wave

SIDES = np.array([-1, 1])
MOST_LANES_BESIDE = 3
EXIT_WIDTH = 4.5
# Lane widths in national road standards, in metres, and how common each is.
MOTORWAY_LANES = {3.66: 5, 3.5: 3, 3.75: 2, 3.35: 0.7}
OTHER_LANES = {3.66: 3, 3.5: 2, 3.35: 2.5, 3.25: 1, 3.05: 1.5, 2.75: 0.3}
LINE_NUMBERS = np.arange(-MOST_LANES_BESIDE, MOST_LANES_BESIDE + 2)  # line n is on the left of lane n


@dataclass
class Road:
    bends: Wave
    hills: Wave
    usual_width: Array
    widening: Wave
    lanes_beside: Array  # left and right of lane 0
    oncoming_lanes: Array  # how many of those on the left
    shoulders: Array
    shoulder_widening: Wave
    painted: Array  # for each of LINE_NUMBERS
    junction: Array  # where another road crosses
    junction_length: Array
    exit_start: Array  # on each side, where an exit lane begins to open
    exit_slope: Array
    urban: Array
    barren: Array  # open country, with little beside the road to judge speed by

    @classmethod
    def draw(cls, dice: Dice, speed: Array) -> "Road":
        urban = dice.chance(np.interp(speed, [10, 25], [0.6, 0.05]))
        sharpest = np.minimum(1.8 / np.maximum(speed, 1) ** 2, 0.012)  # drivers slow down for bends
        curvature = sharpest * dice.pick({0.02: 3, 0.15: 3, 0.5: 2.5, 1.0: 1.5})
        motorway = dice.chance(np.interp(speed, [15, 30], [0.2, 0.9]))
        standard = np.where(motorway, dice.pick(MOTORWAY_LANES), dice.pick(OTHER_LANES)) + dice.normal(0.07)
        beside = np.concatenate([dice.pick({0: 3, 1: 4, 2: 2, 3: 1}), dice.pick({0: 5, 1: 3, 2: 1.5, 3: 0.5})], -1)
        ramp = (beside.sum(-1, keepdims=True) == 0) & dice.chance(0.5)
        left = beside[..., :1]
        exists = (-left <= LINE_NUMBERS) & (beside[..., 1:] + 1 >= LINE_NUMBERS)
        outermost = (-left == LINE_NUMBERS) | (beside[..., 1:] + 1 == LINE_NUMBERS)
        bare = dice.each(len(LINE_NUMBERS)).chance(np.where(outermost, 0.06 + 0.35 * urban, 0.01)) | dice.chance(0.02)
        painted = exists & ~bare
        has_edge_line = np.take_along_axis(painted, MOST_LANES_BESIDE + beside * SIDES + [0, 1], -1)
        return cls(
            bends=Wave.draw(dice, curvature, (np.maximum(9 * speed, 120), 2500), terms=3, order=2),
            hills=Wave.draw(dice, dice.log_uniform(1e-5, 5e-4), (250, 1500), order=2),
            usual_width=np.where(ramp | dice.chance(0.06), dice.uniform(np.where(ramp, 3.5, 2.9), 5), standard),
            widening=Wave.draw(dice, dice.pick({0.004: 7, 0.025: 2, 0.07: 1}), (150, 600), terms=1),
            lanes_beside=beside,
            oncoming_lanes=np.minimum(left, dice.pick({1: 2, 2: 1})) * dice.chance(0.25 + 0.4 * urban),
            shoulders=np.where(has_edge_line, dice.each(2).log_uniform(0.25, 4), dice.each(2).uniform(0.05, 0.4)),
            shoulder_widening=Wave.draw(dice.each(2), dice.each(2).pick({0.05: 6, 0.5: 2}), (80, 400), terms=1),
            painted=painted,
            junction=np.where(dice.chance(0.04 + 0.3 * urban), dice.uniform(5, 150), -1e4),
            junction_length=dice.uniform(8, 25),
            exit_start=dice.each(2).uniform(-70, 110),
            exit_slope=dice.each(2).sometimes(np.array([0.04, 0.12]), 0.02, 0.09),
            urban=urban,
            barren=dice.chance(0.35) & ~urban,
        )

    def lane_width(self, position: Array) -> Array:
        width: Array = self.usual_width * (1 + self.widening(position))
        return width

    def edge(self, position: Array, side: int) -> Array:
        """The offset at which the asphalt ends, on the left (side 0) or the right (side 1)."""
        wave = self.shoulder_widening
        widening = Wave(*(part[..., side, None] for part in (wave.amplitude, wave.frequency, wave.phase)))
        lanes = (self.lanes_beside[..., side, None] + 0.5) * self.lane_width(position)
        spread = (position - self.exit_start[..., side, None]) * self.exit_slope[..., side, None]
        lanes += spread.clip(0, EXIT_WIDTH)
        offset: Array = SIDES[side] * (lanes + self.shoulders[..., side, None] * np.exp(widening(position)))
        return offset
