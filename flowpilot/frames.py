"""Keeping a frame for longer than camerad's ring does."""

from messaging import CameraState, Frame, FrameReader


def copy_frame(reader: FrameReader, state: CameraState) -> Frame | None:
    """A private copy of the frame; None if it is gone, or was overwritten while being copied."""
    frame = reader.read(state)
    if frame is None:
        return None
    copy = Frame(state, frame.pixels.copy())
    return copy if frame.intact() else None
