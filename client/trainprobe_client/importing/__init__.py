"""Bringing in the runs of other trackers."""
