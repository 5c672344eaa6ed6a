"""A workload of the corpus as an ordinary loop, with or without bad batches."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from benchmarks.workloads.corpus import Workload, entries
from trainprobe.engine.schedules import ScheduleShape

Batch = tuple[Tensor, Tensor]
#: Whether a step is hit, counted from the middle of the run; and what becomes of its batch.
FAULTS: dict[str, tuple[Callable[[int], bool], Callable[[Tensor, Tensor], Batch]]] = {
    "one NaN batch": (lambda t: t == 0, lambda x, y: (x * math.nan, y)),
    "50 NaN batches": (lambda t: 0 <= t < 50, lambda x, y: (x * math.nan, y)),
    "one batch x 1e6": (lambda t: t == 0, lambda x, y: (x * 1e6, y)),
    "every 200th batch x 1e3": (lambda t: t % 200 == 0, lambda x, y: (x * 1e3, y)),
    "20 batches x 30": (lambda t: 0 <= t < 20, lambda x, y: (x * 30, y)),
}


def train(name: str, peak: float, fault: str | None = None) -> tuple[float, float]:
    """The validation loss before and after."""
    entry = next(each for each in entries() if each.name == name)
    workload = entry.build(0)
    model, optimizers = workload["model"], workload["optimizer"]
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    peaks = [group["lr"] * peak / entry.lr for group in groups]
    shares = ScheduleShape(workload["schedule"], entry.steps, optimizers[0]).compressed(entry.steps)
    before = _validate(workload)
    batches: Iterator[Batch] = (each for _ in itertools.count() for each in workload["train"])
    for step, (share, (x, y)) in enumerate(zip(shares, batches, strict=False)):
        if fault and FAULTS[fault][0](step - entry.steps // 2):
            x, y = FAULTS[fault][1](x, y)
        for group, lr in zip(groups, peaks, strict=True):
            group["lr"] = lr * share
        model.zero_grad()
        workload["loss"](model(x), y).backward()
        if entry.clip:
            _clip([p.grad for p in model.parameters() if p.grad is not None], entry.clip)
        for optimizer in optimizers:
            optimizer.step()
    return before, _validate(workload)


def _clip(gradients: list[Tensor], max_norm: float) -> None:
    """Like `clip_grad_norm_`, which does not accept sparse gradients."""
    norm = torch.stack([each.to_dense().norm() for each in gradients]).norm()
    for gradient in gradients:
        gradient.mul_((max_norm / (norm + 1e-6)).clamp(max=1))


@torch.no_grad()
def _validate(workload: Workload) -> float:
    model = workload["model"].eval()
    losses = [workload["loss"](model(x), y) for x, y in workload["val"]]
    model.train()
    return float(torch.stack(losses).mean())
