"""Record what a script passes to its own loggers.

The client shares this package's media classes and its stand-in for wandb.
"""
