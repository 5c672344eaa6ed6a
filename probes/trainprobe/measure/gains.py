"""The schedule that an optimizer has built in.

At one rate and one gradient, RMSprop's first steps are ten times its later ones, Adagrad's shrink
for ever, and RAdam's grow for a thousand steps. A short trial sees only the start of that.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch.optim import Optimizer

from trainprobe.engine.optional import without_warnings
from trainprobe.engine.randomness import seeded

_LONGEST_REHEARSAL = 2048


def rehearse_gains(optimizers: list[Optimizer], steps: int) -> list[float]:
    """How far each of the first steps moves a weight, for each unit of rate, under a constant
    gradient of 1. That is in the highest rate's group.

    There are none if the optimizer is past its start, or will not step a stand-in weight.
    """
    groups = ((each, group) for each in optimizers for group in each.param_groups)
    optimizer, group = max(groups, key=lambda pair: float(pair[1]["lr"]))
    try:
        if any(float(state.get("step", 1)) for state in optimizer.state.values() if state):
            return []
        with seeded(0), without_warnings():
            gains = _rehearse(optimizer, group, min(steps, _LONGEST_REHEARSAL))
    except Exception:  # any library's optimizer may be here, and the search does without
        return []
    return gains if all(0 < gain < math.inf for gain in gains) else []


def _rehearse(optimizer: Optimizer, group: dict[str, Any], steps: int) -> list[float]:
    weight = torch.zeros(2, 2, device=group["params"][0].device, requires_grad=True)
    # Made as unpickling would, so that it shares no state or hook with the real one.
    twin = object.__new__(type(optimizer))
    rate = float(group["lr"]) or 1e-3
    groups = [group | {"params": [weight], "lr": rate}]
    twin.__setstate__(
        {"defaults": dict(optimizer.defaults), "state": defaultdict(dict), "param_groups": groups}
    )
    sizes: list[float] = []
    while len(sizes) < steps and not _has_settled(sizes):
        weight.grad = torch.ones_like(weight)
        twin.step()
        sizes.append(float(weight.detach().abs().mean()) / rate)
        weight.detach().zero_()
    return sizes + sizes[-1:] * (steps - len(sizes))


def _has_settled(sizes: list[float]) -> bool:
    return len(sizes) >= 16 and math.isclose(sizes[-1], sizes[len(sizes) // 2], rel_tol=1e-3)
