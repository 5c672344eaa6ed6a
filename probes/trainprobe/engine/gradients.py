"""Norms and clipping of gradients, whether they are dense, sparse or sharded."""

import torch
from torch import Tensor

from trainprobe.engine.ranks import is_sharded

#: How often a step is retried in fp16. Each retry halves the scale, which then ends far below 1.
MAX_OVERFLOWS = 40


def gradients_of(parameters: list[Tensor]) -> list[Tensor]:
    """Return the gradients as dense tensors, through which they can be changed in place."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is not None and parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
            gradients.append(parameter.grad.values())
        elif parameter.grad is not None:
            gradients.append(parameter.grad)
    return gradients


@torch.no_grad()
def total_norm(tensors: list[Tensor]) -> Tensor:
    """Return the L2 norm of all the tensors. If any is sharded, every rank must call this."""
    unsharded = [tensor for tensor in tensors if not is_sharded(tensor)]
    parts = list(torch._foreach_norm(unsharded)) if unsharded else []
    if sharded := [tensor.norm() for tensor in tensors if is_sharded(tensor)]:
        parts.append(torch.stack(sharded).norm().full_tensor())
    return torch.stack([p.to(parts[0].device) for p in parts]).norm() if parts else torch.zeros(())


def clip(parameters: list[Tensor], max_norm: float) -> None:
    gradients = gradients_of(parameters)
    factor = (max_norm / (total_norm(gradients) + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(factor.to(gradient.device))
