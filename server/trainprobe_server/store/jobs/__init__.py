"""Queueing a job, and taking in what its attempts write."""
