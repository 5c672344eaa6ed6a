"""Chart statistics of each layer's gradients and updates."""

from trainprobe.probes.optimizer_stats.probe import run

__all__ = ["run"]
