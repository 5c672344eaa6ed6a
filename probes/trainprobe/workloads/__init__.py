"""What is probed: the workload, and ways to find or make one."""
