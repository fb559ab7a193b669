"""The process downstream of the model, and the one to copy for your own. It sends nothing to a car."""

from flowpilot.controlsd.controls import Controls

__all__ = ["Controls"]
