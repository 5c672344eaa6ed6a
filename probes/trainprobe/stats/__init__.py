"""Running statistics of gradients, weights and updates, for update rules and monitoring."""

from typing import TYPE_CHECKING

from trainprobe.lazy import load_on_first_use
from trainprobe.stats.optimizer import GeneralOptimizer
from trainprobe.stats.reductions import Average, Constant, Counter, MeanSquare, Statistic

if TYPE_CHECKING:
    from trainprobe.stats.monitor import Monitor
else:  # it needs pydantic, which a probed command's environment may lack
    __getattr__ = load_on_first_use(__name__, {".monitor": "Monitor"})

__all__ = [
    "Average",
    "Constant",
    "Counter",
    "GeneralOptimizer",
    "MeanSquare",
    "Monitor",
    "Statistic",
]
