"""Starts, watches and stops the daemons."""

from flowpilot.manager.pipeline import run_pipeline

__all__ = ["run_pipeline"]
