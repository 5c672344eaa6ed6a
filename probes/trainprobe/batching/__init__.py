"""Batch sizes that change during a run, for your own training loop.

Each scheduler is a batch sampler: give it to the `DataLoader`, and call its `step()` after each
optimizer step. A batch's size depends only on its position, so it is right even when the loader's
workers run ahead.
"""

from trainprobe.batching._growth import BatchSizeIncreaser, growth_twin
from trainprobe.batching._scheduler import BatchSizeScheduler

__all__ = ["BatchSizeIncreaser", "BatchSizeScheduler", "growth_twin"]
