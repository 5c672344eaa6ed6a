"""Finished work, kept on disk under a key that stands for the whole set-up."""
