"""Bringing in the runs of other trackers, read by those trackers' own libraries."""
