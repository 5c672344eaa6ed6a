"""The checkup: run the main probes as stages, and combine their answers into one recipe."""

from trainprobe.probes.checkup.probe import run

__all__ = ["run"]
