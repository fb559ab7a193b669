"""The engine against other runtimes, in one run: `python -m tools.peers --help`."""
