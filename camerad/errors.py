from typing import TYPE_CHECKING

if TYPE_CHECKING:  # at run time it would bring numpy into every daemon
    from messaging import Pixels


class CameraError(Exception):
    """A problem with a camera, a video or their settings; the message is one line."""


class CameraUnavailable(CameraError):
    """A problem that may pass, so the camera is opened again."""


class DamagedPicture(Exception):
    """A live picture that lost data, with what is left of it."""

    def __init__(self, pixels: "Pixels | None") -> None:
        self.pixels = pixels
