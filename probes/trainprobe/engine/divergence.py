"""Keeping a diverged trial from ending the probe, or from breaking the CUDA context."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.engine.gradients import total_norm

# Torch's error messages for a NaN, or for a scale that has shrunk to 0: from binary cross-entropy,
# `torch.distributions`, sampling and matrix factorisation.
_DIVERGENCE_MESSAGES = (
    "all elements of input should be between 0 and 1",
    "to satisfy the constraint",
    "probability tensor contains",
    "invalid multinomial distribution",
    "Expected p_in >= 0",
    "is not positive-definite",
    "contained non-finite values",
)


def is_divergence_error(error: Exception) -> bool:
    """Return whether an operation raised this because the model's outputs have diverged."""
    return any(phrase in str(error) for phrase in _DIVERGENCE_MESSAGES)


@torch.no_grad()
def any_nan(weights: list[Tensor]) -> bool:
    """Return whether any trainable weight is NaN, with one read from the device."""
    dense = [w for w in weights if w.layout is torch.strided and not nn.parameter.is_lazy(w)]
    return math.isnan(total_norm([w for w in dense if w.requires_grad]))


@contextmanager
def avoiding_device_asserts() -> Iterator[None]:
    """Make binary cross-entropy return NaN for a NaN input.

    CUDA's kernel would trigger a device-side assert, after which the process cannot use the GPU
    again. Every form of that loss looks up the patched function when it is called. A
    `TorchFunctionMode` would slow all other operations, and make `torch.compile` recompile.
    """
    kernels: Any = torch._C._nn
    kernel = kernels.binary_cross_entropy

    def checked(probabilities: Tensor, *args: Any, **kwargs: Any) -> Any:
        # No branch on the data, which neither `torch.compile` nor a CUDA graph could capture.
        is_nan = probabilities.isnan()
        loss = kernel(probabilities.masked_fill(is_nan, 0.5), *args, **kwargs)
        return loss.masked_fill(is_nan.any(), math.nan)

    kernels.binary_cross_entropy = checked
    try:
        yield
    finally:
        kernels.binary_cross_entropy = kernel
