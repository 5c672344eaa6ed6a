"""Measuring, clipping and accumulating gradients, without waiting for the device."""

import math
import os
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, distributed
from torch.optim import Optimizer

from ..tensors import local, norms
from .flags import stop


class Gradients:
    """The current gradients of one optimizer's weights."""

    def __init__(self, optimizer: Optimizer) -> None:
        groups = optimizer.param_groups
        self.by_weight = {
            p: g for group in groups for p in group["params"] if (g := p.grad) is not None
        }
        # A GradScaler leaves a fused optimizer to unscale the gradients, and to skip its step.
        self.scale: Tensor | None = getattr(optimizer, "grad_scale", None)
        self.overflowed: Tensor | None = getattr(optimizer, "found_inf", None)

    def norm(self) -> Tensor:
        """Return the unscaled norm over all shards, or 0 if a GradScaler will skip this step."""
        plain, meshes = [], defaultdict(list)
        for gradient in self.by_weight.values():
            if type(gradient) is Tensor or not hasattr(gradient, "device_mesh"):
                plain.append(gradient)
            else:
                meshes[gradient.device_mesh].append(gradient)
        parts = norms(plain)
        for shards in meshes.values():
            mesh_norm: Any = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(shards)))
            parts.append(mesh_norm.full_tensor().float())
        if len(set(map(Tensor.get_device, parts))) > 1:
            parts = [part.to(parts[0].device) for part in parts]
        norm: Tensor = torch.linalg.vector_norm(torch.stack(parts))
        if self.scale is not None:
            norm = norm / self.scale
        return norm if self.overflowed is None else norm.masked_fill(self.overflowed > 0, 0)

    def clip(self, max_norm: float, norm: Tensor) -> None:
        if any(
            hasattr(p, "_fsdp_flattened") or hasattr(p, "_is_flat_param") for p in self.by_weight
        ):
            stop(
                "--clip cannot see whole gradients under FullyShardedDataParallel. Call the "
                "model's own clip_grad_norm_, or shard it with fully_shard."
            )
        factor = (max_norm / (norm + 1e-6)).clamp(max=1)
        for device, parts in self._parts().items():
            torch._foreach_mul_(parts, factor.to(device))

    def zero_if(self, condition: Tensor) -> None:
        for device, parts in self._parts().items():
            for part in parts:
                part.masked_fill_(condition.to(device), 0)

    def _parts(self) -> dict[torch.device, list[Tensor]]:
        found = defaultdict(list)
        for part in map(local, self.by_weight.values()):
            found[part.device].append(part._values() if part.is_sparse else part.detach())
        return found


def require_same_norm_on_all_ranks(norm: Tensor) -> None:
    """Stop the run if each rank has only a part of the gradient, which `--clip` would clip alone.

    The ranks compare through the store, since a collective would hang if one of them never steps.
    """
    if not (distributed.is_available() and distributed.is_initialized()):
        return
    if 0 < (here := float(norm)) < math.inf:
        key = f"trainprobe/norm/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
        store = distributed.distributed_c10d._get_default_store()
        first = float(store.compare_set(key, "", repr(here)))
        if not math.isclose(here, first, rel_tol=0.01):
            stop(
                f"--clip needs the whole gradient, but its norm is {first:.3g} on one rank and "
                f"{here:.3g} on another, as under DeepSpeed or pipeline parallelism. Use the "
                "framework's own clipping."
            )


class GrowingBatch:
    """Implements `--grow-batch`: accumulates batches, and steps at the sum of their learning rates.

    Batches are added for as long as that sum stays within the peak. So each example moves the
    weights as far as it would under the decay, and the loop keeps its length.
    """

    def __init__(self, max_batches: int) -> None:
        self._max_batches, self._count = max_batches, 0
        self._sums: dict[Tensor, Tensor] = {}
        self._lrs, self._share = dict[int, float](), 0.0

    def add(
        self, gradients: Gradients, lrs: list[float], share: float, *, is_last: bool
    ) -> list[float]:
        """Add a batch, whose learning rate is `share` of the peak.

        If it is time to step, put the mean gradients into the weights and return each group's
        learning rate. Otherwise return an empty list.
        """
        if gradients.overflowed:
            return []
        self._count, self._share = self._count + 1, self._share + share
        is_full = is_last or self._count >= self._max_batches or self._share + share > 1 + 1e-9
        if is_full and self._count == 1:
            self._count, self._share = 0, 0
            return lrs
        scale = 1 if gradients.scale is None else float(gradients.scale)
        self._lrs = {index: self._lrs.get(index, 0) + lr for index, lr in enumerate(lrs)}
        for weight, gradient in gradients.by_weight.items():
            if weight in self._sums:
                self._sums[weight].add_(gradient.detach(), alpha=1 / scale)
            else:
                self._sums[weight] = gradient.detach() / scale
        if not is_full:
            return []
        for weight, total in self._sums.items():
            mean = total.mul_(scale / self._count)
            gradients.by_weight[weight] = weight.grad = (
                mean if weight.grad is None else weight.grad.copy_(mean)
            )
        lrs = list(self._lrs.values())
        self._count, self._share, self._sums, self._lrs = 0, 0, {}, {}
        return lrs
