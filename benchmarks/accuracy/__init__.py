"""Recommended learning rates, scored against full sweeps."""
