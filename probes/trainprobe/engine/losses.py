"""Reading a loss: its value, and how many labels it is the mean of."""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.amp import GradScaler

from trainprobe.engine.gradients import gradients_of
from trainprobe.engine.ranks import RANKS

# How many operations back from the loss to look for its reduction. Beyond that lies the model.
_LAST_OPERATIONS = 32
_MEAN = 1  # at::Reduction::Mean


def read_value(loss: Tensor, scaler: GradScaler, parameters: list[Tensor]) -> float | None:
    """Return the loss's mean over the ranks, or `None` if there was nothing to learn from."""
    value = float(loss.detach())
    if RANKS.count == 1:
        is_empty = math.isnan(value) and gives_no_gradient(scaler.scale(loss), parameters)
        return None if is_empty else value
    is_empty = math.isnan(value) and labels_averaged(loss) == 0
    values = [each for each in RANKS.gather(None if is_empty else value) if each is not None]
    return sum(values) / len(values) if values else None


def labels_averaged(loss: Tensor) -> float | None:
    """Return what the loss's cross-entropy was divided by, or `None` unless it has exactly one.

    Autograd keeps that number for the backward pass, so it is right whatever the `ignore_index`,
    the class weights or the shift of the labels.

    >>> import torch
    >>> logits, labels = torch.zeros(3, 2, requires_grad=True), torch.tensor([1, 0, 1])
    >>> labels_averaged(torch.nn.functional.cross_entropy(logits, labels, ignore_index=0))
    2.0
    """
    found = [
        node
        for node in itertools.islice(autograd_nodes(loss), _LAST_OPERATIONS)
        if node.name().startswith("NllLoss") and node._saved_reduction == _MEAN
    ]
    return float(found[0]._saved_total_weight) if len(found) == 1 else None


def gives_no_gradient(loss: Tensor, parameters: list[Tensor]) -> bool:
    """Return whether the loss's gradient is all zeros.

    If so, the parameters keep the gradients that they had. If not, they get this loss's.
    """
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


def autograd_nodes(result: Tensor) -> Iterator[Any]:
    """Yield the nodes of the graph that led to a tensor, the latest first."""
    pending: deque[Any] = deque([result.grad_fn])
    seen = set()
    while pending:
        if (node := pending.popleft()) is not None and node not in seen:
            seen.add(node)
            yield node
            pending.extend(earlier for earlier, _ in node.next_functions)
