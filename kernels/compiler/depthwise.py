"""Recognises a depthwise convolution that can be computed patch by patch from local memory."""

from typing import NamedTuple

from kernels.compiler.graph import Pad, Reduce, Tensor, View, is_constant
from kernels.compiler.index import Index, counters

CHANNEL_STEP = 8  # input channels are staged in whole copies
FINEST_CUT = 128  # the most patches along an axis


class Window(NamedTuple):
    """A convolution of one picture, in which each input channel gives `multiplier` results."""

    padded: Pad
    multiplier: int
    size: tuple[int, int]
    strides: tuple[int, int]
    dilations: tuple[int, int]

    def span(self, axis: int, results: int) -> int:
        """How many inputs so many neighbouring results read."""
        return (results - 1) * self.strides[axis] + (self.size[axis] - 1) * self.dilations[axis] + 1


def as_window(root: Tensor) -> Window | None:
    if not (isinstance(root, Reduce) and root.channels_last and (root.rank, len(root.extent)) == (4, 3)):
        return None
    if not (len(root.sources) == 2 and is_constant(root.sources[1]) and root.shape[0] == 1 == root.extent[0]):
        return None
    inputs, (_, channel, *pixel, _, tap_y, tap_x) = root.sources[0], (at := counters(root.sources[0].shape))
    if not (isinstance(inputs, View) and isinstance(padded := inputs.sources[0], Pad)):
        return None
    _, read_channel, *read = inputs.locate(at)
    multiplier = root.shape[1] // padded.shape[1]
    if padded.shape[1] % CHANNEL_STEP or multiplier not in (1, 2, 4) or read_channel != channel // multiplier:
        return None

    def steps(moving: list[Index]) -> tuple[int, int]:
        down, across = (sum(index.terms[var] for var in by.variables) for index, by in zip(read, moving, strict=True))
        return down, across

    return Window(padded, multiplier, (root.extent[1], root.extent[2]), steps(pixel), steps([tap_y, tap_x]))
