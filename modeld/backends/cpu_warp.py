"""The warp without OpenCL: one OpenCV remap for each plane, through a table that also does the packing."""

from collections.abc import Sequence

import cv2
import numpy as np

from messaging import Intrinsics, Pixels, split_planes
from modeld.backends.base import Array, View
from modeld.geometry import Floats, distort
from modeld.models.generations import PACKED_FRAME
from modeld.models.rules import Sampling

_, ROWS, COLUMNS = PACKED_FRAME
# The model pixel behind each element of channels 0 to 3, and of a chroma channel; as [channel, row, column].
CHROMA_X = np.arange(COLUMNS, dtype=np.float32).reshape(1, 1, -1)
CHROMA_Y = np.arange(ROWS, dtype=np.float32).reshape(1, -1, 1)
LUMA_X = 2 * CHROMA_X + np.array([0, 0, 1, 1], np.float32).reshape(-1, 1, 1)
LUMA_Y = 2 * CHROMA_Y + np.array([0, 1, 0, 1], np.float32).reshape(-1, 1, 1)

Table = tuple[Array, Array | None]  # OpenCV's fixed-point form: whole pixels, and 32nds if bilinear


class CpuWarp:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._interpolation = cv2.INTER_LINEAR if sampling.bilinear else cv2.INTER_NEAREST
        self._border = cv2.BORDER_REPLICATE if sampling.clamp else cv2.BORDER_CONSTANT
        self._views: tuple[View, ...] = ()
        self._tables: list[tuple[Table, Table]] = []

    def run(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> Pixels:
        if views != self._views:
            self._views, self._tables = views, []
            for view in views:
                luma, chroma = view.planes(self._sampling.chroma_offset)
                self._tables.append((self._table(LUMA_X, LUMA_Y, *luma), self._table(CHROMA_X, CHROMA_Y, *chroma)))
        packed = np.empty((len(views), *PACKED_FRAME), np.uint8)
        for picture, channels, (luma_table, chroma_table) in zip(pictures, packed, self._tables, strict=True):
            y, u, v = split_planes(picture)
            self._remap(y, luma_table, channels[:4].reshape(-1, COLUMNS))
            self._remap(u, chroma_table, channels[4])
            self._remap(v, chroma_table, channels[5])
        return packed

    def _remap(self, plane: Pixels, table: Table, target: Pixels) -> None:
        cv2.remap(plane, *table, self._interpolation, target, self._border)

    def _table(self, x: Array, y: Array, homography: Floats, lens: Intrinsics) -> Table:
        # In float32 and in this order, as the kernel does it, so that both round alike.
        a, b, w = (row[0] * x + row[1] * y + row[2] for row in homography.astype(np.float32))
        w = np.maximum(w, np.float32(1e-6))
        pinhole = (a * (1 / w), b * (1 / w)) if self._sampling.bilinear else (a / w, b / w)
        columns, rows = (place.reshape(-1, COLUMNS) for place in distort(*pinhole, lens))
        limit = np.iinfo(np.int16).max - 1
        whole, fractions = cv2.convertMaps(
            columns.clip(-limit, limit),
            rows.clip(-limit, limit),
            cv2.CV_16SC2,
            nninterpolation=not self._sampling.bilinear,
        )
        return whole, fractions
