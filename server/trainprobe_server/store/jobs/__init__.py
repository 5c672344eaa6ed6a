"""Queueing jobs, and storing what their attempts send."""
