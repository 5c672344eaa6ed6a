"""Recording what a script gives to its own loggers.

The client uses the media classes and the stand-in for wandb too, so that both are written once.
"""
