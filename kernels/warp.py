"""Warps one or two I420 pictures straight into a model's input on the device, in one launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kernels import cache
from kernels.drivers import Device
from kernels.drivers.commands import Buffer, Commands, Dispatch
from kernels.errors import EngineError
from kernels.loading import compiler_version
from kernels.pictures import PictureFeed

if TYPE_CHECKING:
    from kernels.compiler.dialects import Dialect

Picture = npt.NDArray[np.uint8]  # contiguous (height * 3 / 2, width): Y, then U, then V

MAX_VIEWS = 2
CPU_LANES, GPU_LANES, GROUP_SIZE = 16, 4, 64
ROW_STEP = 8  # uploads start and end at such rows, so that a drifting calibration seldom changes them
PLANE_FLOATS = 21  # warp.c's Plane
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
        self, device: Device, target: tuple[Buffer, int], size: tuple[int, int], *, bilinear: bool, clamp: bool
    ) -> None:
        self._device, self._target, self._size = device, target, size
        columns, rows = size[0] // 2, size[1] // 2
        described = device.target(portable=True)
        lanes = math.gcd(CPU_LANES if described.is_cpu else GPU_LANES, columns)
        self._group_size = math.gcd(
            GROUP_SIZE, columns // lanes, CPU_LANES if described.is_cpu else described.group_size
        )
        self._groups_per_view = columns // lanes * rows // self._group_size
        settings = {"COLUMNS": columns, "ROWS": rows, "BILINEAR": int(bilinear), "CLAMP": int(clamp)}
        prefetch = device.target().schedule == "workers"  # PoCL, whose compiler is known to have the builtin
        self._module = device.build(_cached_source(described.dialect, lanes, self._group_size, settings, prefetch))
        self._planes = device.allocate(MAX_VIEWS * 2 * PLANE_FLOATS * 4)
        self._views: Sequence[ViewMap] = ()
        self._shapes: list[tuple[int, ...]] = []
        self._feeds: list[PictureFeed] = []
        self._commands: dict[tuple[int | None, ...], Commands] = {}  # by the pictures' keys

    def run(self, pictures: Sequence[Picture], views: Sequence[ViewMap]) -> None:
        """Queues the warp of each picture by its view. The pictures must hold still until the device next runs.

        Pass the same `views` object for as long as it applies, and the same picture object if two views share one.
        """
        distinct = pictures[:1] if pictures[-1] is pictures[0] else pictures
        if not all(picture.flags.c_contiguous for picture in distinct):
            raise EngineError("the warp takes only contiguous pictures")
        self._device.run()  # an earlier warp may still read the staging memory, or a ring that is about to be dropped
        shapes = [picture.shape for picture in distinct]
        if shapes != self._shapes or any(map(PictureFeed.is_replaced_by, self._feeds, distinct)):
            self._commands.clear()
            self._feeds = [PictureFeed(self._device, picture.nbytes) for picture in distinct]
            self._shapes, self._views = shapes, ()
        if views is not self._views:
            self._aim(views)
        key = tuple(map(PictureFeed.stage, self._feeds, distinct))
        if None in key or key not in self._commands:
            self._commands[key] = self._commands_for(distinct)
        self._device.defer(self._commands[key])

    def _commands_for(self, pictures: Sequence[Picture]) -> Commands:
        sources, uploads = zip(*map(PictureFeed.route, self._feeds, pictures), strict=True)
        (target, offset), groups = self._target, self._groups_per_view * len(self._views)
        buffers = (target, self._planes, sources[0], sources[-1])
        return Commands(
            [*chain(*uploads), Dispatch(self._module, "warp", groups, self._group_size, buffers, (offset,))]
        )

    def _aim(self, views: Sequence[ViewMap]) -> None:
        planes: list[list[float]] = []
        read: list[list[range]] = [[] for _ in self._feeds]
        for index, (luma, chroma) in enumerate(views):
            source = min(index, len(self._feeds) - 1)
            height, width = self._shapes[source][0] * 2 // 3, self._shapes[source][1]
            if min(width, height) < SMALLEST_SIDE:
                raise EngineError(f"a {width}x{height} picture is too small to warp")
            planes += [[*luma.homography.flat, *luma.lens, width, height]]
            planes += [[*chroma.homography.flat, *chroma.lens, width // 2, height // 2]]
            read[source] += bytes_read(views[index], self._size, width, height)
        self._device.write(self._planes, 0, np.array(planes, np.float32).reshape(-1).view(np.uint8))
        for feed, spans in zip(self._feeds, read, strict=True):
            merged = merge(spans, COPY_OVERHEAD_BYTES)
            if merged != feed.spans or len(views) != len(self._views):
                feed.spans = merged
                self._commands.clear()
        self._views = views


def _cached_source(dialect: str, *arguments: Any) -> str:
    """Spares a warm start the compiler's import, which takes time and memory."""
    key = f"warp {dialect} {arguments} {compiler_version()}"
    if (source := cache.load(key)) is None:
        from kernels.compiler.dialects import DIALECTS

        cache.store(key, source := warp_source(DIALECTS[dialect], *arguments).encode())
    return source.decode()


def warp_source(dialect: Dialect, lanes: int, group_size: int, settings: dict[str, int], prefetch: bool = False) -> str:
    """warp.c, with what it asks of a dialect."""
    from kernels.compiler.dialects import Kernel

    floats, ints, each = dialect.vector_type(lanes), dialect.vector_type(lanes, "int"), range(lanes)
    bytes_at = [dialect.component("at", lane, lanes) for lane in each]
    definitions = settings | {
        "LANES": lanes,
        "GROUP_SIZE": group_size,
        "EXACT": 1,
        "UNFUSED": 1,
        "floats": floats,
        "ints": ints,
        "LANE_NUMBERS": dialect.vector([f"{lane}.0f" for lane in each]),
        "FLOAT_BITS(x)": dialect.float_bits("x", lanes),
        "GATHER(picture, at)": dialect.vector([f"TAPS(picture, {offset})" for offset in bytes_at], "int"),
        "STORE_BYTES(buffer, at, values)": dialect.store_bytes("buffer", "at", "values", lanes),
    }
    if prefetch:
        ends = (f"__builtin_prefetch((picture) + {bytes_at[lane]})" for lane in (0, lanes // 2))
        definitions["PREFETCH(picture, at)"] = ", ".join(ends)
    functions, body = Path(__file__).with_suffix(".c").read_text().split("// The kernel's body.\n")
    buffers = {"target": True, "planes": False, "first": False, "second": False}
    return dialect.module(definitions, [functions], [Kernel("warp", buffers, ["offset"], group_size, 0, body)])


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
    top, bottom = int(np.clip((y / w).min() - 1, 0, height - 2)), int(np.clip((y / w).max() + 3, 2, height))
    return top - top % ROW_STEP, min(bottom + -bottom % ROW_STEP, height)
