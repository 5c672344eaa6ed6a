"""Probe a PyTorch training run briefly, and get better settings with the evidence for them.

Importing this package does not import torch: the code that trains loads on the first `run`.
"""

from typing import TYPE_CHECKING

from trainprobe.errors import OptionError, ProbeError, WorkloadError
from trainprobe.lazy import load_on_first_use
from trainprobe.version import __version__

if TYPE_CHECKING:
    from trainprobe.api import run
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
    from trainprobe.stats import GeneralOptimizer, Monitor
    from trainprobe.workloads.script import Script
    from trainprobe.workloads.workload import Workload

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
    __getattr__ = load_on_first_use(
        __name__,
        {
            ".api": "run",
            ".options.batch_fit": "BatchFit",
            ".options.batch_schedule": "BatchSchedule",
            ".options.batch_search": "BatchSearch",
            ".options.checkup": "Checkup",
            ".options.curvature": "Curvature",
            ".options.diagnose": "Diagnose",
            ".options.lr_range": "LrRange",
            ".options.lr_search": "LrSearch",
            ".options.noise_scale": "NoiseScale",
            ".options.optimizer_stats": "OptimizerStats",
            ".options.tune": "Tune",
            ".reporting.events": "Finding",
            ".reporting.report": "Report",
            ".stats": "GeneralOptimizer Monitor",
            ".workloads.script": "Script",
            ".workloads.workload": "Workload",
        },
    )
    __dir__ = __all__.copy
