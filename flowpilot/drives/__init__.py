"""Drives on disk: video files, comma routes and flowpilot's own recordings, read through one interface."""
