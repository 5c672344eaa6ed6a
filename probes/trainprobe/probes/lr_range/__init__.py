"""The learning-rate range test."""

from trainprobe.probes.lr_range.probe import run

__all__ = ["run"]
