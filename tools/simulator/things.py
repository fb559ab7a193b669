"""What stands on and beside the road: traffic, and scenery."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tools.simulator.dice import Array, Dice
from tools.simulator.motion import Steering, Travel, Wave
from tools.simulator.road import Road

VEHICLES, PROPS = 14, 42
INDICATOR_HZ = 1.5
LEAD = 0  # the vehicle that starts ahead in lane 0, if any does
BEHIND, SPAN = 40.0, 300.0  # what falls this far behind returns this much further on, so the road never empties


class Kind(IntEnum):
    CAR = 0
    VAN = 1
    PICKUP = 2
    LORRY = 3
    POST = 4
    LAMP = 5
    SIGN = 6
    TREE = 7
    BUILDING = 8
    GANTRY = 9
    BRIDGE = 10


# The least and the greatest width, height and length.
SIZES = np.array(
    [
        [(1.62, 1.35, 3.6), (1.88, 1.55, 4.9)],
        [(1.78, 1.60, 4.3), (2.00, 1.98, 5.2)],
        [(1.90, 1.80, 5.3), (2.05, 2.00, 5.9)],
        [(2.35, 2.90, 7.0), (2.60, 4.10, 18.0)],
        [(0.08, 0.7, 0), (0.45, 1.4, 0)],
        [(2.0, 6.0, 0), (6.0, 14.0, 0)],
        [(0.6, 2.2, 0), (3.5, 6.0, 0)],
        [(1.5, 1.0, 0), (10.0, 14.0, 0)],
        [(6.0, 3.0, 6), (20.0, 14.0, 30)],
        [(2.0, 6.5, 0), (6.0, 9.0, 0)],
        [(6.0, 6.0, 8), (60.0, 8.5, 35)],
    ]
)


def draw_sizes(dice: Dice, kind: Array) -> Array:
    share = (dice.uniform(0, 2)[..., None] + dice.rng.random((*dice.shape, 3))) / 3
    sizes: Array = SIZES[kind, 0] + share * (SIZES[kind, 1] - SIZES[kind, 0])
    return sizes


def ahead_of(origin: Array, position: Array) -> Array:
    ahead: Array = (position - origin + BEHIND) % SPAN - BEHIND
    return ahead


@dataclass
class Traffic:
    present: Array
    kind: Array
    size: Array
    seed: Array
    oncoming: Array
    travel: Travel
    steering: Steering
    pedal: Wave  # above 1, a foot rests on the brake
    indicator: Array  # -1 for the left, 1 for the right

    @classmethod
    def draw(cls, dice: Dice, road: Road, speed: Array, seconds: float) -> "Traffic":
        each = dice.each(VEHICLES)
        index = np.arange(VEHICLES)
        left, right = road.lanes_beside[..., :1], road.lanes_beside[..., 1:]
        lane = np.where(index <= LEAD + 1, 0, np.floor(each.uniform(-left - 1, right + 2)))
        far_carriageway = (lane < -left) & ~road.urban
        parked = (lane > right) | ((lane < -left) & road.urban)
        oncoming = lane < road.oncoming_lanes - left

        gap = dice.log_uniform(np.maximum(5, 0.5 * speed), 125)
        elsewhere = np.where(each.chance(0.5), each.uniform(-8, 70), each.uniform(0, SPAN - BEHIND))
        start = np.select([index == LEAD, index == LEAD + 1], [gap, gap + dice.uniform(22, 70)], elsewhere)
        flow = speed + dice.normal(dice.pick({0.7: 5, 2.5: 3, 6.0: 1}))
        flow = np.maximum(flow, 0) * dice.chance(0.96) * dice.chance(np.where(speed < 1, 0.4, 1))
        cruise = np.where(lane == 0, flow, np.maximum(speed - lane * dice.uniform(0, 3) + each.normal(1.5), 0))
        cruise = np.where(oncoming, -np.maximum(speed, 10), cruise) * ~parked

        has_lead = dice.chance(0.7)
        busy = each.chance(dice.uniform(0, 1) * np.where(parked, 0.05 + 0.5 * road.urban, 1))
        present = np.select([index == LEAD, index == LEAD + 1], [has_lead, has_lead & busy], busy & (lane != 0))
        shoulder = np.where(lane < 0, -road.shoulders[..., :1], road.shoulders[..., 1:]) / road.usual_width
        change = each.sign() * each.chance(0.1) * ~(parked | oncoming)
        change *= (lane + change >= road.oncoming_lanes - left) & (lane + change <= right)
        lane = lane + 0.7 * shoulder * (parked | far_carriageway) - far_carriageway * dice.uniform(1, 4)

        kind = each.pick({Kind.CAR: 4, Kind.VAN: 3.5, Kind.PICKUP: 1.2, Kind.LORRY: 1.3})
        travel = Travel.draw(each, start, cruise, seconds, hard_braking=np.where(index == LEAD, 0.16, 0.02))
        steering = Steering.draw(each, lane, change, travel, seconds)
        pedal = Wave.draw(each, each.sometimes(0.6, 0.5, 6), (4, 30), terms=1)
        indicator = np.where(change == 0, each.sign() * each.chance(0.08), change * each.chance(0.7))
        return cls(present, kind, draw_sizes(each, kind), each.seed(), oncoming, travel, steering, pedal, indicator)

    def lamps(self, time: Array) -> dict[str, Array]:
        """Brake lamps mostly mean that a car barely slows. A model shown otherwise takes them for an emergency."""
        acceleration, stopped = self.travel.acceleration(time), np.abs(self.travel.speed(time)) < 0.5
        braking = (acceleration < -0.6) | stopped | ((self.pedal(time) > 1) & (acceleration < 0.3))
        flashing = np.sin(2 * np.pi * INDICATOR_HZ * time + self.seed) > 0
        return {"braking": braking, "indicator": self.indicator * flashing}


@dataclass
class Scenery:
    present: Array
    kind: Array
    size: Array
    seed: Array
    position: Array
    side: Array  # -1 on the left, 1 on the right, 0 for what spans the road
    setback: Array  # from the road's edge to the middle of the prop

    @classmethod
    def draw(cls, dice: Dice, road: Road) -> "Scenery":
        each = dice.each(PROPS)
        rural = each.pick({Kind.POST: 3, Kind.LAMP: 2, Kind.SIGN: 1.3, Kind.TREE: 4, Kind.BUILDING: 0.4})
        urban = each.pick({Kind.POST: 1, Kind.LAMP: 2.5, Kind.SIGN: 2, Kind.TREE: 3, Kind.BUILDING: 3})
        kind = np.where(road.urban, urban, rural)
        present = each.chance(dice.uniform(0.05, np.where(road.barren, 0.4, 1.3)))
        present &= (kind != Kind.TREE) | dice.chance(0.7)
        kind[..., :2] = Kind.GANTRY, Kind.BRIDGE
        present[..., :2] = dice.each(2).chance(0.25)
        size = draw_sizes(each, kind)
        clearance = np.select([kind == Kind.POST, kind <= Kind.SIGN], [0.4, 1.0], 2.0) * each.log_uniform(1, 8)
        return cls(
            present=present,
            kind=kind,
            size=size,
            seed=each.seed(),
            position=each.uniform(0, SPAN),
            side=each.sign() * (kind < Kind.GANTRY),
            setback=clearance + size[..., 0] * np.where(kind == Kind.LAMP, 0, 0.45),
        )
