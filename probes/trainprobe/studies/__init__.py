"""A study's trials, in this process: one for a worker's job, or all of them for `run`."""
