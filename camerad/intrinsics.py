"""From what the user says of a lens to the intrinsics of a picture."""

import math

from camerad.config import PRESETS, Lens
from camerad.errors import CameraError
from messaging import Intrinsics

ASSUMED_FOV = 70.0  # degrees: a phone's main camera, or a webcam
ASPECT_TOLERANCE = 0.01

# Frame sizes that only comma's devices write; 526x330 is the small copy of a comma three's road video.
ROAD_PRESET_BY_SIZE = {
    (1164, 874): "comma-two",
    (1928, 1208): "comma-three",
    (526, 330): "comma-three",
    (1344, 760): "comma-four",
}
WIDE_PRESET_BY_SIZE = {(1928, 1208): "comma-three-wide", (1344, 760): "comma-four-wide"}


def intrinsics_for(lens: Lens, width: int, height: int, *, wide: bool = False, pixel_aspect: float = 1.0) -> Intrinsics:
    """The lens as given, else as recognised from the size, else as assumed (with `known` false)."""
    recognised = (WIDE_PRESET_BY_SIZE if wide else ROAD_PRESET_BY_SIZE).get((width, height))
    preset = lens.preset if lens.given else recognised
    if preset:
        scale_x, scale_y = _scales(PRESETS[preset][:2], width, height, f"preset {preset}")
        fx, fy = PRESETS[preset].focal * scale_x, PRESETS[preset].focal * scale_y
    elif lens.focal:
        fx = lens.focal * _scales(lens.dimensions, width, height, "the focal length")[0]
        fy = fx * pixel_aspect
    else:
        fx = width / 2 / math.tan(math.radians(lens.fov or ASSUMED_FOV) / 2)
        fy = fx * pixel_aspect

    cx, cy = width / 2, height / 2
    if lens.center:
        scale_x, scale_y = _scales(lens.dimensions, width, height, "the center")
        cx, cy = lens.center[0] * scale_x, lens.center[1] * scale_y
    distortion = (*lens.distortion, 0.0)[:5] if any(lens.distortion) else ()
    return Intrinsics(fx, fy, cx, cy, distortion, known=lens.given or preset is not None)


def _scales(reference: tuple[int, int] | None, width: int, height: int, subject: str) -> tuple[float, float]:
    """How much the picture was resized. Another shape means a crop, which no arithmetic can undo."""
    if reference is None:
        return 1.0, 1.0
    scale_x, scale_y = width / reference[0], height / reference[1]
    if abs(scale_x / scale_y - 1) > ASPECT_TOLERANCE:
        raise CameraError(
            f"{subject} is for {reference[0]}x{reference[1]} pictures, but these are {width}x{height}, another shape"
        )
    return scale_x, scale_y
