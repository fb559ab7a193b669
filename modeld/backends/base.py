"""What every back end offers: a model together with its warp and its histories."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from messaging import Intrinsics, Pixels
from modeld.backends.candidates import Candidate
from modeld.geometry import MODEL_CAMERAS, Floats, warp_matrix
from modeld.models.generations import IMAGES, PULSE
from modeld.models.model import Model

Array = NDArray[Any]


class View(msgspec.Struct, frozen=True, gc=False):
    """How a real camera's picture becomes one of the model's."""

    camera: Intrinsics
    model_camera: int  # an index into MODEL_CAMERAS
    rpy: tuple[float, ...]

    def planes(self, chroma_offset: float) -> list[tuple[Floats, Intrinsics]]:
        """The homography and the lens, in the luma plane's pixels and then in the chroma planes'."""
        camera = self.camera
        luma = warp_matrix(camera, MODEL_CAMERAS[self.model_camera], self.rpy)
        to_luma = np.array([[2, 0, chroma_offset], [0, 2, chroma_offset], [0, 0, 1]])
        centre = (camera.cx - chroma_offset) / 2, (camera.cy - chroma_offset) / 2
        halved = Intrinsics(camera.fx / 2, camera.fy / 2, *centre, camera.distortion)
        return [(luma, camera), (np.linalg.inv(to_luma) @ luma @ to_luma, halved)]


class Backend(ABC):
    """One step is `warp`, `write` for any other input that changed, `execute`, and then `advance` or `skip`."""

    name: str  # as --backend spells it
    candidate: Candidate
    device: str  # what really does the work
    note = ""  # why it was chosen over a preferred one
    untuned = False  # `flowpilot tune` could make it faster

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def warp(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None:
        """Fill the input IMAGES, one I420 picture for each camera of the model."""

    def warm_up(self, pictures: Sequence[Pixels], views: tuple[View, ...]) -> None:  # noqa: B027 (optional)
        """Get ready, between steps, for a `warp` like this one. IMAGES may change."""

    @abstractmethod
    def write(self, name: str, value: Array) -> None:
        """Set one of the interface's inputs, or a queue."""

    @abstractmethod
    def read(self, name: str) -> Array:
        """The present value of an input or a queue."""

    @abstractmethod
    def execute(self) -> NDArray[np.float32]:
        """Run the model and return its output vector. The histories stay as they are."""

    def execute_with(self, meanwhile: Callable[[], object]) -> NDArray[np.float32]:
        """`execute`, and call `meanwhile` if that leaves the processor with nothing to do."""
        return self.execute()

    @abstractmethod
    def advance(self) -> None:
        """Let the last `execute`'s inputs and features into the histories."""

    @abstractmethod
    def reset(self) -> None:
        """Clear the histories."""

    def skip(self, ticks: int = 1, warped: bool = False) -> None:
        """Let ticks pass without a result: no pulse, the last features again, and the last images unless `warped`."""
        interface = self.model.interface
        for source, queue in (interface.queues | interface.own_queues).items():
            rows = np.moveaxis(value := self.read(queue.name), queue.axis, 0)
            if source == IMAGES and warped:
                newest = self.read(IMAGES).reshape(rows.shape[1:])
            else:
                newest = np.zeros_like(rows[-1]) if source == PULSE else rows[-1]
            rows[:-ticks] = rows[ticks:]
            rows[-ticks:] = newest
            self.write(queue.name, value)
