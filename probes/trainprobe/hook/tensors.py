"""Arithmetic on many parameters at once, dense or sparse."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor


def precise_dtype(tensor: Tensor) -> torch.dtype:
    """Return at least float32. Half precision holds neither small squares nor slow averages."""
    return torch.promote_types(tensor.dtype, torch.float32)


def local(tensor: Tensor) -> Tensor:
    """Return this rank's shard. Gathering could hang, since other ranks may not be measuring."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]


def dense(tensor: Tensor) -> Tensor:
    """Return this rank's shard as a detached, dense tensor of at least float32."""
    tensor = local(tensor).detach()
    return (tensor if tensor.layout is torch.strided else tensor.to_dense()).to(
        precise_dtype(tensor)
    )


def norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return each tensor's norm, on its device, with one kernel for each device and dtype."""
    if tensors and all(map(_is_dense_float32, tensors)):
        return list(torch._foreach_norm(list(tensors)))
    groups: dict[tuple[torch.device, torch.dtype], dict[int, Tensor]] = defaultdict(dict)
    for index, tensor in enumerate(map(local, tensors)):
        values = tensor.coalesce().values() if tensor.is_sparse else tensor
        groups[values.device, precise_dtype(values)][index] = values
    found: dict[int, Tensor] = {}
    for (_, dtype), group in groups.items():
        if torch.__version__ < "2.4":  # its `_foreach_norm` takes no `dtype`
            results = tuple(torch.linalg.vector_norm(each, dtype=dtype) for each in group.values())
        else:
            results = torch._foreach_norm(list(group.values()), 2, dtype=dtype)
        found.update(zip(group, results, strict=True))
    return [found[index] for index in range(len(tensors))]


def _is_dense_float32(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.dtype is torch.float32 and not tensor.is_sparse


def to_host(scalars: Sequence[Tensor]) -> list[float]:
    """Copy scalars from any devices to the host, in one transfer."""
    if not scalars:
        return []
    devices = {scalar.device for scalar in scalars}
    if len(devices) > 1:
        device = next(device for device in devices if device.type != "cpu")
        scalars = [scalar.to(device) for scalar in scalars]
    return torch.stack(list(scalars)).tolist()


class WeightChange:
    """Measures how some weights change from now on, whatever changes them."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = list(weights)
        with torch.no_grad():
            self._negated = torch._foreach_neg(self._local_weights()) if self.weights else ()

    def finish(self) -> Sequence[Tensor]:
        """Return new minus old. This reuses the copy's memory, so call it only once."""
        if self.weights:
            with torch.no_grad():
                torch._foreach_add_(self._negated, self._local_weights())
        return self._negated

    def _local_weights(self) -> list[Tensor]:
        return list(map(local, self.weights))
