"""Training the trials of a workload or a script: one for a worker, or all in this process."""
