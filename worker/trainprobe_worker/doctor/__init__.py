"""`trainprobe doctor` checks that this machine can run jobs for its server, and suggests fixes."""
