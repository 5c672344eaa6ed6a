"""An optimizer's gains: how its step size changes over time at a constant learning rate.

Under a constant gradient, RMSprop's first steps are ten times its later ones, Adagrad's shrink for
ever, and RAdam's grow for a thousand steps. A short trial sees only the start of that.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch.optim import Optimizer

from trainprobe.engine.optional import without_warnings
from trainprobe.engine.randomness import seeded

_MAX_STEPS = 2048


def measure_gains(optimizers: list[Optimizer], steps: int) -> list[float]:
    """Return how far each step moves a weight, at a learning rate and a gradient of 1.

    It uses the settings of the group with the highest learning rate. The list is empty if the
    optimizer has already taken steps, or cannot step a stand-in weight.
    """
    groups = ((each, group) for each in optimizers for group in each.param_groups)
    optimizer, group = max(groups, key=lambda pair: float(pair[1]["lr"]))
    try:
        if any(float(state.get("step", 1)) for state in optimizer.state.values() if state):
            return []
        with seeded(0), without_warnings():
            gains = _step_sizes(optimizer, group, min(steps, _MAX_STEPS))
    except Exception:  # this may be any library's optimizer, and the search can do without gains
        return []
    return gains if all(0 < gain < math.inf for gain in gains) else []


def _step_sizes(optimizer: Optimizer, group: dict[str, Any], steps: int) -> list[float]:
    weight = torch.zeros(2, 2, device=group["params"][0].device, requires_grad=True)
    # Create it as unpickling would, so that it shares no state or hook with the real one.
    stand_in = object.__new__(type(optimizer))
    lr = float(group["lr"]) or 1e-3
    groups = [group | {"params": [weight], "lr": lr}]
    stand_in.__setstate__(
        {"defaults": dict(optimizer.defaults), "state": defaultdict(dict), "param_groups": groups}
    )
    sizes: list[float] = []
    while len(sizes) < steps and not _has_settled(sizes):
        weight.grad = torch.ones_like(weight)
        stand_in.step()
        sizes.append(float(weight.detach().abs().mean()) / lr)
        weight.detach().zero_()
    return sizes + sizes[-1:] * (steps - len(sizes))


def _has_settled(sizes: list[float]) -> bool:
    return len(sizes) >= 16 and math.isclose(sizes[-1], sizes[len(sizes) // 2], rel_tol=1e-3)
