"""Render the clip that `flowpilot demo` plays: python -m tools.starter.demo_clip"""

import numpy as np

from flowpilot.demo import CLIP, FOCAL, MOUNT
from tools.simulator import scenarios
from tools.simulator.drives import Drives
from tools.simulator.render import Camera, Renderer, fastest_device
from tools.simulator.things import LEAD

SEED, SECONDS, QUALITY = 333, 20, 28
FINE_DAY = {
    "ambient": (1.05, 1.03, 0.98),
    "sky": (0.33, 0.55, 0.88),
    "horizon": (0.78, 0.86, 0.94),
    "asphalt": (0.33, 0.33, 0.35),
    "land": (0.3, 0.42, 0.18, 0.3, 0.42, 0.18, 0.48, 0.46, 0.26),
    "foliage": (0.2, 0.32, 0.15),
    "visibility": 3000,
    "paint": 0.55,
    "paint_wear": 0.15,
    "bonnet_slope": 9,
    "shutter": 0.002,
    "lens_blur": 0.6,
    **dict.fromkeys(["gain", "saturation"], 1),
    **dict.fromkeys(["glare", "dirt", "reflection", "vignette", "flicker", "noise", "black", "tone_curve"], 0),
}


def demo_drive() -> Drives:
    """A winding highway on a fine day, behind a car that draws away and comes closer."""
    drives = scenarios.calm(SEED)
    for name, value in FINE_DAY.items():
        drives.look[name][...] = value
    drives.traffic.travel.start[..., LEAD] = 33
    sway = drives.traffic.travel.sway
    sway.amplitude[..., LEAD], sway.frequency[..., LEAD], sway.phase[..., LEAD] = 7, 2 * np.pi / SECONDS, np.pi
    return drives


if __name__ == "__main__":
    renderer = Renderer(fastest_device(), Camera.centred(960, 540, FOCAL))
    scenarios.record(renderer, demo_drive(), SECONDS, np.array(MOUNT), CLIP, QUALITY)
