"""Recording drives, and the log files that recordings and replays share."""
