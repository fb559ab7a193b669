"""Warps one or two I420 pictures straight into a model's input on the device, in one launch."""

import math
from collections.abc import Sequence
from ctypes import c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from kernels.commands import BoundKernel, Commands
from kernels.device import Device, driver_errors
from kernels.errors import EngineError
from kernels.page_locks import PageLocks

Picture = npt.NDArray[np.uint8]  # contiguous (height * 3 / 2, width): Y, then U, then V

MOST_VIEWS = 2
PLANE_FLOATS = 21  # warp.cl's Plane
PINHOLE = (0.0,) * 10
SMALLEST_SIDE = 4  # a chroma plane needs two rows and columns to interpolate between
COPY_OVERHEAD_BYTES = 1 << 17  # starting another upload takes about as long as sending this much more


class PlaneMap(NamedTuple):
    """Where an output pixel lies in a source plane: through a homography, and then through a lens."""

    homography: npt.NDArray[np.float64]
    lens: tuple[float, ...] = PINHOLE  # fx, fy, cx, cy, OpenCV's k1, k2, p1, p2, k3, and a limit on the squared radius


class ViewMap(NamedTuple):
    luma: PlaneMap
    chroma: PlaneMap


class Warp:
    """Fills `target`, a buffer and a byte offset, with uint8 [view, 6, height / 2, width / 2].

    The channels are Y at even columns (even rows, odd rows), Y at odd columns (likewise), U and V.
    Sampling is `bilinear` in 1/32 pixel steps, or nearest. Outside the picture it repeats the edge if `clamp`, or is 0.
    """

    def __init__(
        self, device: Device, target: tuple[cl.Buffer, int], size: tuple[int, int], *, bilinear: bool, clamp: bool
    ) -> None:
        self._device, self._size = device, size
        self._in_place = device.kind == "cpu"  # a CPU reads the pictures where they lie
        columns, rows = size[0] // 2, size[1] // 2
        lanes = math.gcd(16 if device.kind == "cpu" else 4, columns)
        self._grid = columns // lanes, rows
        constants = {"LANES": lanes, "COLUMNS": columns, "ROWS": rows, "BILINEAR": int(bilinear), "CLAMP": int(clamp)}
        source = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        program = device.build(source + Path(__file__).with_suffix(".cl").read_text())
        with driver_errors(f"{device.name} cannot load the warp"):
            self._planes = cl.Buffer(device.context, cl.mem_flags.READ_ONLY, MOST_VIEWS * 2 * PLANE_FLOATS * 4)
            self._kernel = cl.Kernel(program, "warp")
            self._kernel.set_arg(0, target[0])
            self._kernel.set_arg(1, np.int32(target[1]))
            self._kernel.set_arg(2, self._planes)
        self._views: Sequence[ViewMap] = ()
        self._layout: list[tuple[int, ...]] = []
        self._buffers: list[cl.Buffer] = []
        self._pictures: Sequence[Picture] = ()  # kept alive for the uploads
        self._uploads: list[tuple[int, int, c_void_p]] = []  # which picture, from which byte, and its address
        self._commands, self._page_locks = Commands(device), PageLocks(device)

    def run(self, pictures: Sequence[Picture], views: Sequence[ViewMap]) -> None:
        """Queue the warp of each picture by its view. The pictures must hold still until the queue has got that far.

        Pass the same `views` object for as long as it applies, and the same picture object if two views share one.
        """
        distinct = pictures[:1] if pictures[-1] is pictures[0] else pictures
        if not all(picture.flags.c_contiguous for picture in distinct):
            raise EngineError("the warp takes only contiguous pictures")
        layout = [picture.shape for picture in distinct]
        if views is not self._views or layout != self._layout:
            with driver_errors(f"{self._device.name} failed to warp"):
                self._aim(distinct, views)
            self._views, self._layout = views, layout
        if self._in_place:
            with driver_errors(f"{self._device.name} failed to warp"):
                flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
                self._device.queue.finish()  # the last pictures are let go of here
                self._bind([cl.Buffer(self._device.context, flags, hostbuf=picture) for picture in distinct])
        for index, start, address in self._uploads:
            address.value = self._page_locks.address(distinct[index]) + start
        self._pictures = distinct
        self._commands.run()

    def _bind(self, buffers: list[cl.Buffer]) -> None:
        self._buffers = buffers
        self._kernel.set_arg(3, buffers[0])
        self._kernel.set_arg(4, buffers[-1])

    def _aim(self, pictures: Sequence[Picture], views: Sequence[ViewMap]) -> None:
        planes: list[list[float]] = []
        read: list[list[range]] = [[] for _ in pictures]
        for index, (luma, chroma) in enumerate(views):
            source = min(index, len(pictures) - 1)
            height, width = pictures[source].shape[0] * 2 // 3, pictures[source].shape[1]
            if min(width, height) < SMALLEST_SIDE:
                raise EngineError(f"a {width}x{height} picture is too small to warp")
            planes += [[*luma.homography.flat, *luma.lens, width, height]]
            planes += [[*chroma.homography.flat, *chroma.lens, width // 2, height // 2]]
            read[source] += bytes_read(views[index], self._size, width, height)
        cl.enqueue_copy(self._device.queue, self._planes, np.array(planes, np.float32))
        self._commands, self._uploads = Commands(self._device), []
        if not self._in_place:
            self._record_uploads(pictures, read)
        self._commands.launch(BoundKernel(self._kernel, (*self._grid, len(views))))

    def _record_uploads(self, pictures: Sequence[Picture], read: list[list[range]]) -> None:
        sizes = [picture.nbytes for picture in pictures]
        if sizes != [buffer.size for buffer in self._buffers]:
            self._bind([self._device.allocate(size) for size in sizes])
        for index, spans in enumerate(read):
            for span in merge(spans, COPY_OVERHEAD_BYTES):
                part = pictures[index].ravel()[span.start : span.stop]
                self._uploads.append((index, span.start, self._commands.upload(self._buffers[index], span.start, part)))


def bytes_read(view: ViewMap, size: tuple[int, int], width: int, height: int) -> list[range]:
    """The rows of Y, U and V that an output of `size` needs, as spans of a `width` by `height` picture's bytes."""
    top, bottom = _rows_read(view.luma, size[0], size[1], height)
    spans = [range(top * width, bottom * width)]
    top, bottom = _rows_read(view.chroma, size[0] // 2, size[1] // 2, height // 2)
    for start in (width * height, width * height * 5 // 4):
        spans.append(range(start + top * width // 2, start + bottom * width // 2))
    return spans


def merge(spans: list[range], gap: int) -> list[range]:
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start <= merged[-1].stop + gap:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return merged


def _rows_read(plane: PlaneMap, columns: int, rows: int, height: int) -> tuple[int, int]:
    _, y, w = plane.homography @ np.array([[0, columns, 0, columns], [0, 0, rows, rows], [1, 1, 1, 1]])
    if plane.lens != PINHOLE or w.min() <= 0:  # then the corners say nothing of the rest
        return 0, height
    return int(np.clip((y / w).min() - 1, 0, height - 2)), int(np.clip((y / w).max() + 3, 2, height))
