"""Measure the gradient noise scale."""

from trainprobe.probes.noise_scale.probe import run

__all__ = ["run"]
