"""Growing the batch beside decaying the rate."""

from trainprobe.probes.batch_schedule.probe import run

__all__ = ["run"]
