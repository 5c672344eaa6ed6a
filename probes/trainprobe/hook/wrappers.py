"""Finds the real optimizer inside a framework's wrapper."""

from torch.optim import Optimizer


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """Return the optimizer to which a Lightning or Accelerate wrapper passes each step."""
    inner = vars(optimizer).get("_optimizer") or vars(optimizer).get("optimizer")
    is_wrapper = isinstance(inner, Optimizer) and "param_groups" not in vars(optimizer)
    return unwrapped(inner) if inner and is_wrapper else optimizer
