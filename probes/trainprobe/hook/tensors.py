"""Arithmetic on many parameters at once, dense or sparse."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor


def precise_dtype(tensor: Tensor) -> torch.dtype:
    """Half precision can hold neither a small square nor a slow average."""
    return torch.promote_types(tensor.dtype, torch.float32)


def local(tensor: Tensor) -> Tensor:
    """This rank's part of a sharded tensor. To ask the others for theirs could hang, since they
    may not be watching."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor  # type: ignore[attr-defined]


def dense(tensor: Tensor) -> Tensor:
    tensor = local(tensor).detach()
    return (tensor if tensor.layout is torch.strided else tensor.to_dense()).to(
        precise_dtype(tensor)
    )


def norms(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Each tensor's norm, left on its device. Tensors of one kind share a kernel."""
    if tensors and all(map(_is_plain, tensors)):
        return list(torch._foreach_norm(list(tensors)))
    kinds: dict[tuple[torch.device, torch.dtype], dict[int, Tensor]] = defaultdict(dict)
    for index, tensor in enumerate(map(local, tensors)):
        values = tensor.coalesce().values() if tensor.is_sparse else tensor
        kinds[values.device, precise_dtype(values)][index] = values
    found: dict[int, Tensor] = {}
    for (_, dtype), alike in kinds.items():
        if torch.__version__ < "2.4":  # its shared kernel takes no `dtype`
            results = tuple(torch.linalg.vector_norm(each, dtype=dtype) for each in alike.values())
        else:
            results = torch._foreach_norm(list(alike.values()), 2, dtype=dtype)
        found.update(zip(alike, results, strict=True))
    return [found[index] for index in range(len(tensors))]


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.dtype is torch.float32 and not tensor.is_sparse


def to_host(scalars: Sequence[Tensor]) -> list[float]:
    """In one copy, wherever they lie."""
    if not scalars:
        return []
    devices = {scalar.device for scalar in scalars}
    if len(devices) > 1:
        device = next(device for device in devices if device.type != "cpu")
        scalars = [scalar.to(device) for scalar in scalars]
    return torch.stack(list(scalars)).tolist()


class Change:
    """Measures what happens to some weights from now on, whoever changes them and however."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = list(weights)
        with torch.no_grad():
            self._negated = torch._foreach_neg(self._parts()) if self.weights else ()

    def finish(self) -> Sequence[Tensor]:
        """New minus old. It reuses the copy's memory, so it can be called only once."""
        if self.weights:
            with torch.no_grad():
                torch._foreach_add_(self._negated, self._parts())
        return self._negated

    def _parts(self) -> list[Tensor]:
        return list(map(local, self.weights))
