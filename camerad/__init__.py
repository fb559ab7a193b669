"""Cameras, files and streams in; 20 Hz YUV frames out. See `camerad.video.VideoFile` and `camerad.daemon.run`."""

from camerad.config import CameradConfig, Lens
from camerad.errors import CameraError

__all__ = ["CameraError", "CameradConfig", "Lens"]
