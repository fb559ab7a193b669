"""The `opencl` back end: the warp, the histories and the network all stay on the device."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from kernels import Device, Engine, EngineError, ModelSource
from kernels.warp import PlaneMap, ViewMap, Warp
from messaging import Intrinsics, Pixels
from modeld.backends.base import AbsentError, Array, Backend, View
from modeld.config import ModelOptions
from modeld.geometry import MODEL_HEIGHT, MODEL_WIDTH, Floats, distortion_limit
from modeld.models.generations import IMAGES
from modeld.models.model import Model

if TYPE_CHECKING:
    import onnx


class OpenClBackend(Backend):
    name = "opencl"

    def __init__(self, model: Model, kind: Literal["gpu", "cpu"], options: ModelOptions, portable: bool) -> None:
        super().__init__(model)
        try:
            device = Device.open(kind, options.gpu_priority)
        except EngineError as error:
            raise AbsentError(str(error)) from error
        self.device = device.identity + " | portable" * portable
        self.engine = Engine(
            ModelSource(_graph_key(model), self._build_graph), device, options.precision, portable=portable
        )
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

    def write(self, name: str, value: Array) -> None:
        self.engine.write(name, value)

    def read(self, name: str) -> Array:
        return self.engine.read(name)

    def execute(self) -> NDArray[np.float32]:
        (vector,) = self.engine.execute().values()
        return vector

    def advance(self) -> None:
        self.engine.advance()

    def reset(self) -> None:
        self.engine.reset()

    def _build_graph(self) -> "onnx.ModelProto":
        import onnx

        from modeld.backends.stateful_graph import stateful_graph

        return stateful_graph([onnx.load(file.path, "protobuf") for file in self.model.files], self.model.interface)


def view_map(view: View, chroma_offset: float) -> ViewMap:
    return ViewMap(*(_plane_map(*plane) for plane in view.planes(chroma_offset)))


def _plane_map(homography: Floats, lens: Intrinsics) -> PlaneMap:
    if not lens.distortion:
        return PlaneMap(homography)
    pinhole = lens.fx, lens.fy, lens.cx, lens.cy
    return PlaneMap(homography, (*pinhole, *lens.distortion, distortion_limit(lens.distortion)))


def _graph_key(model: Model) -> str:
    """Changes with anything that goes into the graph, so that a warm start need not build it to find out."""
    recipe = Path(__file__).with_name("stateful_graph.py").read_bytes() + repr(model.interface).encode()
    return f"{model.sha256} {hashlib.sha256(recipe).hexdigest()}"
