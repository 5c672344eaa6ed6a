"""Probe a PyTorch training set-up briefly, and get its settings with the evidence.

Importing this package does not import torch: the code that trains loads on the first `run`.
"""

from trainprobe.api import run
from trainprobe.errors import OptionError, ProbeError, WorkloadError
from trainprobe.events import Finding
from trainprobe.options.lr_range import LrRange
from trainprobe.report import Report
from trainprobe.version import __version__
from trainprobe.workload import Workload

__all__ = [
    "Finding",
    "LrRange",
    "OptionError",
    "ProbeError",
    "Report",
    "Workload",
    "WorkloadError",
    "__version__",
    "run",
]


def __getattr__(name: str) -> type:
    from trainprobe.options import PROBES

    for probe in PROBES.values():
        if probe.__name__ == name:
            return probe
    raise AttributeError(f"module 'trainprobe' has no attribute {name!r}")
