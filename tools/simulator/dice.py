"""Seeded random values, one for each drive or for each item of each drive."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Value = Array | float
Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Dice:
    rng: np.random.Generator
    shape: tuple[int, ...]

    def each(self, items: int) -> "Dice":
        return Dice(self.rng, (*self.shape[:2], items))

    def uniform(self, low: Value, high: Value) -> Array:
        return low + (high - low) * self.rng.random(self.shape)

    def log_uniform(self, low: Value, high: Value) -> Array:
        values: Array = np.exp(self.uniform(np.log(low), np.log(high)))
        return values

    def normal(self, deviation: Value) -> Array:
        values: Array = deviation * self.rng.standard_normal(self.shape).clip(-3, 3)
        return values

    def chance(self, probability: Value) -> Array:
        return self.rng.random(self.shape) < probability

    def sometimes(self, probability: Value, low: Value, high: Value) -> Array:
        """A uniform value with this probability, and otherwise zero."""
        return np.where(self.chance(probability), self.uniform(low, high), 0)

    def sign(self) -> Array:
        return np.where(self.chance(0.5), -1, 1)

    def seed(self) -> Array:
        """A seed for the renderer, small enough to travel as a float."""
        return self.rng.integers(1 << 22, size=self.shape)

    def pick(self, weights: Mapping[Any, float]) -> Array:
        """One of the keys, by weight. Keys that are tuples add a last axis."""
        shares = np.array(list(weights.values()))
        return np.array(list(weights))[self.rng.choice(len(shares), self.shape, p=shares / shares.sum())]

    def colour(self, palette: Mapping[Colour, float], brightness: float = 0.25, tint: float = 0.06) -> Array:
        """A colour near one of the palette's, with red, green and blue as the items."""
        colours: Array = self.pick(palette)[:, :, 0] * np.exp(self.normal(brightness) + self.each(3).normal(tint))
        return colours
