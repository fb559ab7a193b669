"""Convolution and pooling: reductions over a sliding window, in any number of dimensions."""

import math
from collections.abc import Sequence

import numpy as np

from kernels.compiler.graph import Array, Constant, Pad, Reduce, Reduction, Reshape, Tensor, View, apply
from kernels.compiler.index import Index, Position
from kernels.compiler.operators.call import Call, operator
from kernels.compiler.operators.reduction import per_channel
from kernels.errors import UnsupportedError


class Window:
    """A window's geometry; each attribute has one entry for each spatial axis."""

    def __init__(self, call: Call, kernel: Sequence[int]) -> None:
        self.rank, self.kernel = len(kernel), np.array(kernel)
        self.image = np.array(call[0].shape[2:])
        self.strides = np.array(call.attribute("strides", [1] * self.rank))
        self.dilations = np.array(call.attribute("dilations", [1] * self.rank))
        span = (self.kernel - 1) * self.dilations + 1
        self.before, self.after = np.reshape(call.attribute("pads", [0] * 2 * self.rank), (2, self.rank))
        if (automatic := call.attribute("auto_pad", "")).startswith("SAME"):
            total = np.maximum((self.image - 1) // self.strides * self.strides + span - self.image, 0)
            self.before = (total + (automatic == "SAME_LOWER")) // 2
            self.after = total - self.before
        travel = self.before + self.image + self.after - span
        if call.attribute("ceil_mode"):  # one more, partial window, unless it would start in the padding
            travel = np.minimum(travel + self.strides - 1, self.before + self.image - 1)
        self.result = travel // self.strides + 1
        self.overhang = (self.result - 1) * self.strides + span - self.before - self.image

    def padded(self, x: Tensor, fill: float) -> Tensor:
        return Pad(x, [0, 0, *self.before.tolist()], [0, 0, *np.maximum(self.overhang, 0).tolist()], fill)

    def taps(self, position: Position) -> list[Index]:
        """Where in the padded image to read, for a position (batch, channel, *result, ..., *kernel)."""
        places, taps = position[2 : 2 + self.rank], position[-self.rank :]
        return [places[i] * int(self.strides[i]) + taps[i] * int(self.dilations[i]) for i in range(self.rank)]

    def counts(self, with_padding: bool) -> Array:
        """How many elements each window averages."""
        counts = np.ones((), np.float32)
        for i in range(self.rank):
            taps = np.arange(self.result[i])[:, None] * self.strides[i] + np.arange(self.kernel[i]) * self.dilations[i]
            start, stop = self.before[i], self.before[i] + self.image[i]
            if with_padding:
                start, stop = 0, stop + self.after[i]
            counts = np.multiply.outer(counts, np.sum((taps >= start) & (taps < stop), axis=1))
        return counts


def _slide(reduction: Reduction, operands: Sequence[Tensor], window: Window) -> Tensor:
    result = Reduce(reduction, operands, 2 + window.rank)
    result.channels_last = True
    return result


@operator("Conv")
def _convolution(call: Call) -> Tensor:
    x, weights, bias = call[0], call[1], call.optional(2)
    filters, depth, *kernel = weights.shape
    window, groups = Window(call, kernel), call.attribute("group", 1)
    if depth * groups != x.shape[1] or filters % groups:
        raise ValueError(f"weights of {weights.shape} in {groups} groups do not fit an input of {x.shape}")
    shape, channel = [x.shape[0], filters, *window.result, depth, *kernel], 2 + window.rank

    def read(at: Position) -> list[Index]:
        return [at[0], at[1] // (filters // groups) * depth + at[channel], *window.taps(at)]

    operands = [View(window.padded(x, 0), shape, read), View(weights, shape, lambda at: (at[1], *at[channel:]))]
    result = _slide("sum", operands, window)
    if weights.size == filters == groups == x.shape[1] and x.channels_last:  # only a gain, which needs no pass
        result = Reshape(operands[0], result.shape) * Reshape(operands[1], result.shape)
        result.channels_last = True
    return result + per_channel(bias, result) if bias else result


@operator("MaxPool", "AveragePool")
def _pool(call: Call) -> Tensor:
    x, window = call[0], Window(call, call.attribute("kernel_shape"))
    is_max = call.node.op_type == "MaxPool"
    shape = [*x.shape[:2], *window.result, *window.kernel]
    taps = View(window.padded(x, -math.inf if is_max else 0), shape, lambda at: (*at[:2], *window.taps(at)))
    if is_max:
        return _slide("max", [taps], window)
    with_padding = bool(call.attribute("count_include_pad"))
    if with_padding and np.any((window.dilations > 1) & (window.overhang > window.after)):
        raise UnsupportedError("runtimes disagree on counting the padding of a dilated, partial window")
    total = _slide("sum", [taps], window)
    total.dtype = np.dtype(np.float32)  # only the average is known to fit the graph's type
    return apply("divide", total, Constant(window.counts(with_padding)), dtype=x.dtype)
