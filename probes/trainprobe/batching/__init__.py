"""Batch sizes that change along a run, for your own training loop.

A scheduler here is a batch sampler: give it to the `DataLoader`, and call its `step()` after each
optimizer step. Sizes follow from the position alone, so workers that load ahead get them right.
"""

from trainprobe.batching._growth import BatchSizeIncreaser, growth_twin
from trainprobe.batching._scheduler import BatchSizeScheduler

__all__ = ["BatchSizeIncreaser", "BatchSizeScheduler", "growth_twin"]
