"""A run's files, and the code that was uploaded for it."""
