"""What a loss says about its batch, and arithmetic on the gradients that it leaves."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from trainprobe.engine.ranks import is_sharded

# How far back from the loss its reduction is looked for. Past that lies the model.
_LAST_OPERATIONS = 32
_MEAN = 1  # at::Reduction::Mean


def labels_averaged(loss: Tensor) -> float | None:
    """What the loss's one cross-entropy was divided by; `None` if it has none, or several.

    Autograd keeps that number for the backward pass, so it is right whatever the `ignore_index`,
    the class weights or the shift of the labels.

    >>> logits, labels = torch.zeros(3, 2, requires_grad=True), torch.tensor([1, 0, 1])
    >>> labels_averaged(torch.nn.functional.cross_entropy(logits, labels, ignore_index=0))
    2.0
    """
    found = [
        node
        for node in itertools.islice(_operations(loss), _LAST_OPERATIONS)
        if node.name().startswith("NllLoss") and node._saved_reduction == _MEAN
    ]
    return float(found[0]._saved_total_weight) if len(found) == 1 else None


def gives_no_gradient(loss: Tensor, parameters: list[Tensor]) -> bool:
    """If so, the parameters' gradients stay as they were. If not, they become this loss's."""
    if not loss.requires_grad:
        return False
    if labels_averaged(loss) == 0:
        return True
    kept = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    loss.backward()  # `autograd.grad` fails on reentrant checkpoints
    if any(gradient.any() for gradient in gradients_of(parameters)):
        return False
    for parameter, gradient in zip(parameters, kept, strict=True):
        parameter.grad = gradient
    return True


def gradients_of(parameters: list[Tensor]) -> list[Tensor]:
    """Dense tensors, through which the gradients can be changed in place."""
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
    """Over all ranks' shards, so each of them must ask."""
    whole = [tensor for tensor in tensors if not is_sharded(tensor)]
    parts = list(torch._foreach_norm(whole)) if whole else []
    if sharded := [tensor.norm() for tensor in tensors if is_sharded(tensor)]:
        parts.append(torch.stack(sharded).norm().full_tensor())
    return torch.stack([p.to(parts[0].device) for p in parts]).norm() if parts else torch.zeros(())


def clip(parameters: list[Tensor], largest: float) -> None:
    gradients = gradients_of(parameters)
    factor = (largest / (total_norm(gradients) + 1e-6)).clamp(max=1.0)
    for gradient in gradients:
        gradient.mul_(factor.to(gradient.device))


def _operations(loss: Tensor) -> Iterator[Any]:
    """The last first."""
    pending: deque[Any] = deque([loss.grad_fn])
    seen = set()
    while pending:
        if (node := pending.popleft()) is not None and node not in seen:
            seen.add(node)
            yield node
            pending.extend(earlier for earlier, _ in node.next_functions)
