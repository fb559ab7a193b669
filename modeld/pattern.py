"""Synthetic frames, for checking and timing a model without a camera."""

import numpy as np

from messaging import TICK_NS, CameraState, Frame, Intrinsics

MOUNT = (0.004, 0.03, -0.02)
FOCAL_PER_WIDTH = 2648 / 1928  # a comma three's road camera


def pattern_frames(count: int, width: int = 1928, height: int = 1208) -> list[Frame]:
    """Consecutive frames of drifting, grainy waves, with about a road's brightness and its weak colour."""
    rows, columns = np.ogrid[: height * 3 // 2, :width]
    waves = (np.sin(columns / 37) * np.cos(rows / 23) + np.sin(rows / 91)).astype(np.float32)
    waves += np.random.default_rng(0).random(waves.shape, np.float32) / 4
    waves[height:] /= 8
    pixels = (120 + 40 * waves).astype(np.uint8)
    focal = FOCAL_PER_WIDTH * width
    camera = Intrinsics(focal, focal, width / 2, height / 2, known=True)
    frames = []
    for tick in range(count):
        state = CameraState(valid=True, frameId=tick, tick=tick, timestampSource=tick * TICK_NS)
        state.width, state.height, state.intrinsics = width, height, camera
        frames.append(Frame(state, np.roll(pixels, 2 * tick, axis=1)))
    return frames
