"""A stand-in for wandb. Calls to the real wandb are mirrored to the same `Run` class."""
