"""Trials diverge on purpose. This keeps that from ending the probe, or the CUDA context."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.engine.gradients import total_norm

# How torch refuses a NaN, or a scale that has shrunk to 0: in binary cross-entropy, in
# `torch.distributions`, in sampling and in factorising.
_REFUSALS = (
    "all elements of input should be between 0 and 1",
    "to satisfy the constraint",
    "probability tensor contains",
    "invalid multinomial distribution",
    "Expected p_in >= 0",
    "is not positive-definite",
    "contained non-finite values",
)


def refuses_outputs(error: Exception) -> bool:
    """Whether an operation raised where another would have given NaN."""
    return any(phrase in str(error) for phrase in _REFUSALS)


@torch.no_grad()
def holds_nan(weights: list[Tensor]) -> bool:
    """With one read of the device."""
    dense = [w for w in weights if w.layout is torch.strided and not nn.parameter.is_lazy(w)]
    return math.isnan(total_norm([w for w in dense if w.requires_grad]))


@contextmanager
def avoiding_device_asserts() -> Iterator[None]:
    """Binary cross-entropy of a NaN gives NaN. CUDA's kernel would meet it with a device-side
    assert, after which the process can never use the GPU again.

    Every spelling of that loss looks this function up when it is called. A `TorchFunctionMode`
    would slow all other operations, and make `torch.compile` compile again.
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
