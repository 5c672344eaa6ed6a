"""Optimizers that are shells around another."""

from torch.optim import Optimizer


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """The wrappers of Lightning and Accelerate hand each step to the real optimizer."""
    inner = vars(optimizer).get("_optimizer") or vars(optimizer).get("optimizer")
    is_shell = isinstance(inner, Optimizer) and "param_groups" not in vars(optimizer)
    return unwrapped(inner) if inner and is_shell else optimizer
