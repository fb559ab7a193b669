"""Our engine as a back end, over any of its drivers. The warp, the histories and the network all stay on the device."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from kernels import Device, Engine
from kernels.warp import PlaneMap, ViewMap, Warp
from messaging import Intrinsics, Pixels
from modeld.backends.base import Array, Backend, View
from modeld.backends.candidates import Candidate, DeviceInfo
from modeld.backends.graph_source import graph_source
from modeld.config import ModelOptions, Precision
from modeld.geometry import MODEL_HEIGHT, MODEL_WIDTH, Floats, distortion_limit
from modeld.models.generations import IMAGES
from modeld.models.model import Model


class EngineBackend(Backend):
    def __init__(self, model: Model, candidate: Candidate, options: ModelOptions) -> None:
        super().__init__(model)
        self.name = candidate.backend
        device = Device.open(candidate.kind, options.gpu_priority, driver=candidate.backend)
        self.engine = Engine(graph_source(model), device, options.precision, portable=candidate.portable)
        self.device, self.untuned = device.identity + " | portable" * candidate.portable, self.engine.untuned
        if choices := self.engine.target.choices:  # other kernels than those of the trial need a new one
            self.device += f" | tuning {zlib.crc32(repr(choices).encode()):08x}"
        sampling = model.rules.sampling
        self._warp = Warp(
            device,
            self.engine.input_buffer(IMAGES),
            (MODEL_WIDTH, MODEL_HEIGHT),
            bilinear=sampling.bilinear,
            clamp=sampling.clamp,
        )
        self._views: tuple[View, ...] = ()
        self._maps: list[ViewMap] = []

    def warp(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None:
        if views != self._views:
            self._views, self._maps = views, [view_map(view, self.model.rules.sampling.chroma_offset) for view in views]
        self._warp.run(pictures, self._maps)

    def warm_up(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None:
        if self.engine.device.kind == "gpu" or views != self._views:  # a CPU's warp costs more than it would save
            self.warp(pictures, views)
            self.engine.device.run()

    def write(self, name: str, value: Array) -> None:
        self.engine.write(name, value)

    def read(self, name: str) -> Array:
        return self.engine.read(name)

    def execute(self) -> NDArray[np.float32]:
        (vector,) = self.engine.execute().values()
        return vector

    def execute_with(self, meanwhile: Callable[[], object]) -> NDArray[np.float32]:
        self.engine.device.meanwhile = meanwhile
        try:
            return self.execute()
        finally:
            self.engine.device.meanwhile = None

    def advance(self) -> None:
        self.engine.advance()

    def reset(self) -> None:
        self.engine.reset()


def describe_device(candidate: Candidate, precision: Precision) -> DeviceInfo:
    device = Device.open(candidate.kind, driver=candidate.backend)
    has_portable_form = device.target(precision, portable=True) != device.target(precision)
    return DeviceInfo(device.name, device.identity, device.memory_bytes, has_portable_form)


def view_map(view: View, chroma_offset: float) -> ViewMap:
    return ViewMap(*(_plane_map(*plane) for plane in view.planes(chroma_offset)))


def _plane_map(homography: Floats, lens: Intrinsics) -> PlaneMap:
    if not lens.distortion:
        return PlaneMap(homography)
    pinhole = lens.fx, lens.fy, lens.cx, lens.cy
    return PlaneMap(homography, (*pinhole, *lens.distortion, distortion_limit(lens.distortion)))
