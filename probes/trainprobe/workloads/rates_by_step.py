"""A schedule as a record: the rate that a run's own code sets at each step."""

from collections.abc import Iterable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

Group = dict[str, Any]


class RatesByStep:
    """It is a workload's `schedule` too, and stretches to any length."""

    def __init__(self, highest: Iterable[float] = (), peaks: Iterable[float] = ()) -> None:
        #: At each step, the highest of the groups' rates.
        self.highest = list(highest)
        #: Each group's rate, at the step at which the highest is at its peak.
        self.peaks = list(peaks)

    @property
    def peak(self) -> float:
        return max(self.peaks, default=0.0)

    def note(self, groups: Iterable[Group]) -> None:
        self.add([float(group.get("lr") or 0) for group in groups])

    def add(self, rates: list[float]) -> None:
        self.highest.append(max(rates))
        if not self.peaks or max(rates) > self.peak:
            self.peaks = rates

    def start_at_peak(self, optimizers: Iterable[Optimizer]) -> None:
        """A workload's own rate is its peak, whatever a scheduler has made of it so far."""
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        for group, peak in zip(groups, self.peaks, strict=False):
            if group.get("lr") is not None:
                group["lr"] = peak
            group.pop("initial_lr", None)

    def __call__(self, optimizer: Optimizer, steps: int) -> LambdaLR:
        rates, peak = self.highest, self.peak or 1.0
        return LambdaLR(optimizer, lambda i: rates[min(i, steps - 1) * len(rates) // steps] / peak)
