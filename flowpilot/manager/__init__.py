"""Starts, watches and stops the daemons. See `flowpilot.manager.pipeline.run_pipeline`."""
