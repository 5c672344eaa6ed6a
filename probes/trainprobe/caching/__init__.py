"""The disk cache of finished work, keyed by everything that can affect training."""
