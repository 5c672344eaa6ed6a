"""Batches, and the streams and loaders that give them."""
