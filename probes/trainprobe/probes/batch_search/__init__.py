"""The batch size past which a larger one stops saving steps."""

from trainprobe.probes.batch_search.probe import run

__all__ = ["run"]
