"""A learning rate schedule that was recorded, step by step, from the user's code."""

from collections.abc import Iterable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

Group = dict[str, Any]


class RecordedSchedule:
    """The recorded learning rates. It can serve as a workload's `schedule`, at any length."""

    def __init__(self, highest: Iterable[float] = (), peak_lrs: Iterable[float] = ()) -> None:
        #: At each step, the highest learning rate of any parameter group.
        self.highest = list(highest)
        #: Each group's learning rate, at the step where the highest one peaks.
        self.peak_lrs = list(peak_lrs)

    @property
    def peak(self) -> float:
        return max(self.peak_lrs, default=0.0)

    def record(self, groups: Iterable[Group]) -> None:
        self.add([float(group.get("lr") or 0) for group in groups])

    def add(self, lrs: list[float]) -> None:
        self.highest.append(max(lrs))
        if not self.peak_lrs or max(lrs) > self.peak:
            self.peak_lrs = lrs

    def start_at_peak(self, optimizers: Iterable[Optimizer]) -> None:
        """Set each group's `lr` to its peak, which is where the engine expects to find it."""
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        for group, peak in zip(groups, self.peak_lrs, strict=False):
            if group.get("lr") is not None:
                group["lr"] = peak
            group.pop("initial_lr", None)

    def __call__(self, optimizer: Optimizer, steps: int) -> LambdaLR:
        lrs, peak = self.highest, self.peak or 1.0
        return LambdaLR(optimizer, lambda i: lrs[min(i, steps - 1) * len(lrs) // steps] / peak)
