"""Find common bugs in a training set-up."""

from trainprobe.probes.diagnose.probe import run

__all__ = ["run"]
