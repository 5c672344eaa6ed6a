"""A run: its state, its events, its params and the summary of its metrics."""
