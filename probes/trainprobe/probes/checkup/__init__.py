"""Every stage that can change the recipe, and the recipe."""

from trainprobe.probes.checkup.probe import run

__all__ = ["run"]
