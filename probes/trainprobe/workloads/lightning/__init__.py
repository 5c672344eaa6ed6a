"""A `LightningModule` as a workload. Lightning itself is never imported."""

from trainprobe.workloads.lightning.module import describe

__all__ = ["describe"]
