"""Find each workload's best learning rate the slow way: train it in full at every rate.

    python -m benchmarks.accuracy.sweep [--suite held-out] [--only NAME ...]

It has a training loop of its own, so that the right answers owe nothing to trainprobe.
"""

import itertools
import math
from typing import Any

import torch

from benchmarks.accuracy.suites import SEEDS, Factory, Suite, Workload, parser_for

WARMUP = 0.05


def batch_loss(workload: Workload, batch: Any) -> torch.Tensor:
    if "step" in workload:
        loss: torch.Tensor = workload["step"](workload["model"], batch)
    else:
        loss = workload["loss"](workload["model"](batch[0]), batch[1])
    return loss


def shape(step: int, steps: int) -> float:
    """Linear warm-up over the first 5% of the run, then cosine decay to zero."""
    warmup = max(1, round(WARMUP * steps))
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


@torch.no_grad()
def validate(workload: Workload) -> float:
    workload["model"].eval()
    losses = [batch_loss(workload, batch).item() for batch in workload["val"]]
    return sum(losses) / len(losses)


def train(factory: Factory, peak: float, seed: int) -> float | None:
    """The validation loss after a full run, or None if the run blew up."""
    torch.manual_seed(seed)
    workload = factory()
    optimizer, steps = workload["optimizer"], workload["steps"]
    assert not workload.keys() & {"clip", "accumulation", "schedule"}, "not swept here"
    assert len(optimizer.param_groups) == 1, "not swept here"
    batches = itertools.chain.from_iterable(itertools.repeat(workload["train"]))
    for step, batch in zip(range(steps), batches, strict=False):
        for group in optimizer.param_groups:
            group["lr"] = peak * shape(step, steps)
        loss = batch_loss(workload, batch)
        if not loss.isfinite():
            return None
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    final = validate(workload)
    return final if math.isfinite(final) else None


def sweep(factory: Factory) -> dict[str, Any]:
    """One seed at rates 8x apart, then rates 2x apart around the best, most with three."""
    runs = {power: [train(factory, 2.0**power, 0)] for power in range(-17, 5, 3)}

    def mean(power: int) -> float:
        return sum(math.inf if loss is None else loss for loss in runs[power]) / len(runs[power])

    while True:
        best = min(runs, key=mean)
        near = [p for p in range(best - 3, best + 3) if len(runs.get(p, [])) < len(SEEDS)]
        if not near:
            break
        losses = runs.setdefault(power := min(near, key=lambda p: abs(p - best)), [])
        losses += [train(factory, 2.0**power, seed) for seed in SEEDS[len(losses) :]]
    for power in range(best + 3, best + 6):
        runs[power] = runs.get(power) or [train(factory, 2.0**power, 0)]
    torch.manual_seed(0)
    workload = factory()
    table = {str(power): runs[power] for power in sorted(runs)}
    return {"steps": workload["steps"], "untrained": validate(workload), "loss_by_log2_lr": table}


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    suite = Suite(arguments.suite)
    for name, factory in suite.factories(arguments.only).items():
        suite.write("sweep", suite.read("sweep") | {name: sweep(factory)})
        print(name, flush=True)


if __name__ == "__main__":
    main()
