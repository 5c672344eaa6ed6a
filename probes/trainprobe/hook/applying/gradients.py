"""Measuring, clipping and gathering one optimizer's gradients, with no wait for the device."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..tensors import local, norms
from .flags import stop


class Gradients:
    def __init__(self, optimizer: Optimizer) -> None:
        groups = optimizer.param_groups
        self.of = {p: g for group in groups for p in group["params"] if (g := p.grad) is not None}
        # A GradScaler leaves a fused optimizer to unscale the gradients, and to skip its step.
        self.scale: Tensor | None = getattr(optimizer, "grad_scale", None)
        self.overflowed: Tensor | None = getattr(optimizer, "found_inf", None)

    def norm(self) -> Tensor:
        """Over all shards. It is 0 in a step that a GradScaler is about to skip."""
        plain, meshes = [], defaultdict(list)
        for gradient in self.of.values():
            if type(gradient) is Tensor or not hasattr(gradient, "device_mesh"):
                plain.append(gradient)
            else:
                meshes[gradient.device_mesh].append(gradient)
        parts = norms(plain)
        for shards in meshes.values():
            whole: Any = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(shards)))
            parts.append(whole.full_tensor().float())
        if len(set(map(Tensor.get_device, parts))) > 1:
            parts = [part.to(parts[0].device) for part in parts]
        norm: Tensor = torch.linalg.vector_norm(torch.stack(parts))
        if self.scale is not None:
            norm = norm / self.scale
        return norm if self.overflowed is None else norm.masked_fill(self.overflowed > 0, 0)

    def clip(self, most: float, norm: Tensor) -> None:
        if any(hasattr(p, "_fsdp_flattened") or hasattr(p, "_is_flat_param") for p in self.of):
            stop(
                "--clip cannot see whole gradients under FullyShardedDataParallel. Call the "
                "model's own clip_grad_norm_, or shard it with fully_shard."
            )
        factor = (most / (norm + 1e-6)).clamp(max=1)
        for device, parts in self._parts().items():
            torch._foreach_mul_(parts, factor.to(device))

    def zero_if(self, condition: Tensor) -> None:
        for device, parts in self._parts().items():
            for part in parts:
                part.masked_fill_(condition.to(device), 0)

    def _parts(self) -> dict[torch.device, list[Tensor]]:
        found = defaultdict(list)
        for part in map(local, self.of.values()):
            found[part.device].append(part._values() if part.is_sparse else part.detach())
        return found


class GrowingBatch:
    """Joins batches while their rates add up to no more than the peak, and steps once by that sum.

    So each example moves the weights as far as under the decay, and the loop's length is kept.
    """

    def __init__(self, most: int) -> None:
        self._most, self._count = most, 0
        self._sums: dict[Tensor, Tensor] = {}
        self._rates, self._share = dict[int, float](), 0.0

    def add(
        self, gradients: Gradients, rates: list[float], share: float, *, is_last: bool
    ) -> list[float]:
        """If the batch is full, gives its rates and leaves its mean gradients in the parameters."""
        if gradients.overflowed:
            return []
        self._count, self._share = self._count + 1, self._share + share
        is_full = is_last or self._count >= self._most or self._share + share > 1 + 1e-9
        if is_full and self._count == 1:
            self._count, self._share = 0, 0
            return rates
        scale = 1 if gradients.scale is None else float(gradients.scale)
        self._rates = {place: self._rates.get(place, 0) + rate for place, rate in enumerate(rates)}
        for weight, gradient in gradients.of.items():
            if weight in self._sums:
                self._sums[weight].add_(gradient.detach(), alpha=1 / scale)
            else:
                self._sums[weight] = gradient.detach() / scale
        if not is_full:
            return []
        for weight, total in self._sums.items():
            mean = total.mul_(scale / self._count)
            gradients.of[weight] = weight.grad = (
                mean if weight.grad is None else weight.grad.copy_(mean)
            )
        rates = list(self._rates.values())
        self._count, self._share, self._sums, self._rates = 0, 0, {}, {}
        return rates
