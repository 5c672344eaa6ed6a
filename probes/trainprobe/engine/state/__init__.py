"""Saving live objects, and putting them back."""
