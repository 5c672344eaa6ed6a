"""Probe a PyTorch training set-up briefly, and get its settings with the evidence.

Importing this package does not import torch: the code that trains loads on the first `run`.
"""

import importlib
from typing import TYPE_CHECKING

from trainprobe.api import run
from trainprobe.errors import OptionError, ProbeError, WorkloadError
from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.batch_schedule import BatchSchedule
from trainprobe.options.batch_search import BatchSearch
from trainprobe.options.checkup import Checkup
from trainprobe.options.curvature import Curvature
from trainprobe.options.diagnose import Diagnose
from trainprobe.options.lr_range import LrRange
from trainprobe.options.lr_search import LrSearch
from trainprobe.options.noise_scale import NoiseScale
from trainprobe.options.optimizer_stats import OptimizerStats
from trainprobe.options.tune import Tune
from trainprobe.reporting.events import Finding
from trainprobe.reporting.report import Report
from trainprobe.version import __version__
from trainprobe.workloads.script import Script
from trainprobe.workloads.workload import Workload

if TYPE_CHECKING:
    from trainprobe.stats import GeneralOptimizer, Monitor

__all__ = [
    "BatchFit",
    "BatchSchedule",
    "BatchSearch",
    "Checkup",
    "Curvature",
    "Diagnose",
    "Finding",
    "GeneralOptimizer",
    "LrRange",
    "LrSearch",
    "Monitor",
    "NoiseScale",
    "OptimizerStats",
    "OptionError",
    "ProbeError",
    "Report",
    "Script",
    "Tune",
    "Workload",
    "WorkloadError",
    "__version__",
    "run",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """These two need torch, so they load on first use."""
        if name in ("GeneralOptimizer", "Monitor"):
            return getattr(importlib.import_module("trainprobe.stats"), name)
        raise AttributeError(f"module 'trainprobe' has no attribute {name!r}")
