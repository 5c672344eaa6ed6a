"""A stand-in for wandb. The real one, where it is installed, hands its calls to the same `Run`."""
