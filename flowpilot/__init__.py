"""The command line, the manager, and the processes downstream of the model."""

from flowpilot.errors import FlowpilotError

__all__ = ["FlowpilotError"]
