"""Trains a study's trials: one at a time for a worker (`job`), or all in this process (`local`)."""
