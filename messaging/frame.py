"""The picture that camerad, modeld and replay share."""

from collections.abc import Callable

import msgspec
import numpy as np
from numpy.typing import NDArray

from messaging.messages import CameraState

Pixels = NDArray[np.uint8]


def split_planes(pixels: Pixels) -> tuple[Pixels, Pixels, Pixels]:
    """Views of the Y, U and V planes of an I420 picture."""
    height, width = pixels.shape[0] * 2 // 3, pixels.shape[1]
    u, v = pixels[height:].reshape(2, height // 2, width // 2)
    return pixels[:height], u, v


class Frame(msgspec.Struct, frozen=True):
    """8-bit, limited-range BT.601 pixels of even width and height, with their camera state.

    `pixels` is I420 as OpenCV lays it out: one contiguous (height * 3 / 2, width) array of Y, then U, then V.
    A received frame is a view of camerad's ring: use or copy the pixels, then ask `intact()` whether they held still.
    """

    state: CameraState
    pixels: Pixels
    intact: Callable[[], bool] = lambda: True

    @property
    def planes(self) -> tuple[Pixels, Pixels, Pixels]:
        return split_planes(self.pixels)
