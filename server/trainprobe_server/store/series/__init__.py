"""A run's points: how they arrive, are stored in chunks, and are read back."""
