"""Running statistics of gradients, weights and updates, for update rules and for watching."""

from trainprobe.stats.monitor import Monitor
from trainprobe.stats.optimizer import GeneralOptimizer
from trainprobe.stats.vocabulary import Average, Constant, Counter, MeanSquare, Statistic

__all__ = [
    "Average",
    "Constant",
    "Counter",
    "GeneralOptimizer",
    "MeanSquare",
    "Monitor",
    "Statistic",
]
