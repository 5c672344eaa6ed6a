"""The fitted model that predicts the real run's best learning rate from short trials.

Here and in `lr_search`, a *power* is the log2 of a learning rate, and a *doubling* is a difference
of 1 between two powers. The *valley* is the U-shaped curve of final loss against power.
"""
