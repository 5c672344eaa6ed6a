"""Compare growing the batch size with decaying the learning rate."""

from trainprobe.probes.batch_schedule.probe import run

__all__ = ["run"]
