"""The matrices with which a few neighbouring results of a 1-D convolution share their multiplications.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2015), where this is called F(m, r).
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from kernels.compiler.graph import Array

POINTS = (0, 1, -1, 2, -2)  # and infinity. With more, the rounding errors grow quickly


class Transforms(NamedTuple):
    """results = output @ ((weights @ window) * (input @ patch)), with one product for each point."""

    input: Array
    weights: Array
    output: Array


def most_results(window: int, stride: int) -> int:
    return len(POINTS) + 2 - len(range(0, window, stride))


@cache
def transforms(results: int, window: int, stride: int) -> Transforms:
    """A convolution with a stride is the sum of several with none, each of every so many taps and pixels."""
    pixels, taps = np.eye((results - 1) * stride + window), np.eye(window)
    parts = []
    for first in range(min(stride, window)):
        part = _without_stride(results, len(taps[first::stride]))
        parts.append((part.input @ pixels[first::stride], part.weights @ taps[first::stride], part.output))
    inputs, weights, outputs = zip(*parts, strict=True)
    return Transforms(np.vstack(inputs), np.vstack(weights), np.hstack(outputs))


def _without_stride(results: int, window: int) -> Transforms:
    """Lagrange interpolation. Its denominators go with the weights, so that the other two matrices are integers."""
    if window == 1:
        return Transforms(np.eye(results), np.ones((results, 1)), np.eye(results))
    points = np.array(POINTS[: results + window - 2], float)
    others = [np.delete(points, i) for i in range(len(points))]
    numerators = [[*np.poly(roots)[::-1], 0] for roots in others] + [np.poly(points)[::-1]]
    denominators = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)] + [1]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return Transforms(np.array(numerators), powers(window) / np.c_[denominators], powers(results).T)
