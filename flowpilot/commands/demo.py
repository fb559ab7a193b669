"""`flowpilot demo`: the live pipeline on a simulated drive."""

import os
from pathlib import Path

from flowpilot.commands import options
from flowpilot.demo import CLIP, FOCAL, MOUNT
from flowpilot.settings import load_settings
from modeld.config import STARTER


def demo(
    seconds: options.Seconds = None,
    model: options.Model = STARTER,
    backend: options.Backend = "cpu",  # starts at once, where `auto` would first compile for OpenCL and time it
    viewer_port: options.ViewerPort = None,
    viewer_host: options.ViewerHost = None,
) -> None:
    """Run the pipeline on a simulated drive, with nothing to download or set up."""
    from flowpilot.manager.pipeline import run_pipeline

    # Not the user's settings: their lens and mount belong to another camera, and the demo should record nothing.
    settings = load_settings(
        Path(os.devnull),
        camera={"source": str(CLIP), "loop": True, "focal": FOCAL},
        calibration={"rpy": MOUNT},
        model={"model": model, "backend": backend},
        viewer={"port": viewer_port, "host": viewer_host},
    )
    run_pipeline(settings, seconds)
