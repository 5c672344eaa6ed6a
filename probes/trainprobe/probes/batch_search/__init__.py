"""Find the critical batch size, and the batch size that finishes soonest."""

from trainprobe.probes.batch_search.probe import run

__all__ = ["run"]
