"""Measures each layer's norms during a run. This is the core of `Monitor` and of `--watch`."""
