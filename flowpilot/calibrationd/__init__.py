"""Learns the camera's mount angles while the car drives."""

from flowpilot.calibrationd.calibrator import Calibrator

__all__ = ["Calibrator"]
