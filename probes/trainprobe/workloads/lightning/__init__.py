"""A `LightningModule` as a workload. Lightning itself is never imported.

`module.py` builds the workload's keys. Its `step` is in `step.py`, and `loaders.py` combines
several loaders. No Trainer runs, so `self.trainer` is the object in `trainer_stand_in.py`.
"""

from trainprobe.workloads.lightning.module import describe

__all__ = ["describe"]
