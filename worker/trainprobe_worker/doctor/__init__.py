"""`trainprobe doctor`: whether this machine can work for its server, and what to do if not."""
