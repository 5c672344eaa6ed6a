"""Saving live objects, and restoring them in place."""
