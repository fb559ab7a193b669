"""The simulated drive that `flowpilot demo` plays, and the camera that tools/starter/demo_clip.py filmed it with."""

from pathlib import Path

CLIP = Path(__file__).with_name("drive.mp4")
FOCAL = 1000.0
MOUNT = (0.0, 0.03, 0.0)
