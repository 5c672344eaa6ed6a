"""Find the real run's best learning rate from short trials."""

from trainprobe.probes.lr_search.probe import run

__all__ = ["run"]
