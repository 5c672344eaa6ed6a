"""Find the largest batch size that fits in memory, and the fastest."""

from trainprobe.probes.batch_fit.probe import run

__all__ = ["run"]
