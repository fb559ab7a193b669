"""Smooth random curves, and how a vehicle moves along and across the road."""

from dataclasses import dataclass

import numpy as np

from tools.simulator.dice import Array, Dice, Value


@dataclass
class Wave:
    """A sum of sines, with one term in each row of its arrays."""

    amplitude: Array
    frequency: Array
    phase: Array

    @classmethod
    def draw(cls, dice: Dice, size: Value, periods: tuple[Value, Value], terms: int = 2, order: int = 0) -> "Wave":
        """A curve whose derivative of this order is about `size`."""
        dice = Dice(dice.rng, (terms, *dice.shape))
        frequency = 2 * np.pi / dice.log_uniform(*periods)
        amplitude = dice.uniform(0, 2) * size / np.sqrt(terms) / frequency**order
        return cls(amplitude, frequency, dice.uniform(0, 2 * np.pi))

    def __call__(self, at: Array, order: int = 0) -> Array:
        """The curve, or its derivative of this order."""
        terms = self.amplitude * self.frequency**order * np.sin(self.frequency * at + (self.phase + order * np.pi / 2))
        total: Array = terms.sum(0)
        return total

    def departure(self, origin: Array, ahead: Array) -> Array:
        """How far the curve has left its tangent at `origin`."""
        departure: Array = self(origin + ahead) - self(origin) - self(origin, 1) * ahead
        return departure


@dataclass
class Travel:
    """Motion along the road: a gently swaying cruise, and one spell of braking or speeding up."""

    start: Array
    cruise: Array
    sway: Wave
    spell_start: Array
    spell_seconds: Array
    spell_acceleration: Array

    @classmethod
    def draw(cls, dice: Dice, start: Array, cruise: Array, seconds: float, hard_braking: Value) -> "Travel":
        acceleration = np.where(dice.chance(hard_braking), dice.uniform(-8, -2.5), dice.sometimes(0.35, -2.5, 2))
        sway = Wave.draw(dice, np.minimum(np.abs(cruise) / 40, 0.12), (6, 20), terms=1, order=2)
        return cls(start, cruise, sway, dice.uniform(-1.5, seconds), dice.uniform(2, 5), acceleration * (cruise >= 0))

    def position(self, time: Array) -> Array:
        position: Array = self.start + self._covered(time) - self._covered(np.zeros(1))
        return position

    def speed(self, time: Array) -> Array:
        speed: Array = self.cruise + self.sway(time, 1) + self.spell_acceleration * self._spell(time)
        return speed

    def acceleration(self, time: Array) -> Array:
        during = self._spell(time) > self._spell(time - 1e-3)
        acceleration: Array = self.sway(time, 2) + self.spell_acceleration * during
        return acceleration

    def _spell(self, time: Array) -> Array:
        """Seconds of the spell that have passed. Braking ends at a standstill."""
        until_stopped = np.abs(self.cruise) / np.maximum(-self.spell_acceleration, 1e-6)
        spell: Array = np.clip(time - self.spell_start, 0, np.minimum(self.spell_seconds, until_stopped))
        return spell

    def _covered(self, time: Array) -> Array:
        spell = self._spell(time)
        gained = self.spell_acceleration * spell * (time - self.spell_start - spell / 2)
        covered: Array = self.cruise * time + self.sway(time) + gained
        return covered


@dataclass
class Steering:
    """Place across the road, in lanes to the right. It depends on distance, so that a stopped car does not slide."""

    lane: Array
    wander: Wave
    change: Array
    change_start: Array
    change_length: Array

    @classmethod
    def draw(cls, dice: Dice, lane: Array, change: Array, travel: Travel, seconds: float) -> "Steering":
        wander = Wave.draw(dice, dice.uniform(0.02, 0.08), (100, 900))
        length = np.maximum(np.abs(travel.cruise), 7) * dice.log_uniform(2.8, 8)
        start = travel.start + dice.uniform(-length, travel.cruise * seconds)
        return cls(lane + dice.normal(dice.pick({0.04: 4, 0.09: 1})), wander, change, start, length)

    def __call__(self, position: Array) -> Array:
        progress = np.clip((position - self.change_start) / self.change_length, 0, 1)
        lanes: Array = self.lane + self.wander(position) + self.change * (1 - np.cos(np.pi * progress)) / 2
        return lanes
