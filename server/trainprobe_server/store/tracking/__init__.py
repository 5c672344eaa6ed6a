"""Runs that the user's processes report, or that come from other trackers."""
