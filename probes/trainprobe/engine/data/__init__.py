"""Batches, and the streams and loaders that produce them."""
