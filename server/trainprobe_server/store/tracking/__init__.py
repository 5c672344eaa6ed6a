"""Runs that report from their owners' own processes, or come from other trackers."""
