"""Whether one example's output depends on another's input.

Change one half of a batch, and then the other. No element of the output should respond to both,
wherever the model keeps its batch dimension.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import copy_to, tensors_in
from trainprobe.engine.data.counting import is_time_first
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.evaluation import evaluating
from trainprobe.engine.optional import eagerly
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import ProbeError
from trainprobe.measure.activations import running_modules

_MAX_CALLS = 4


class Mixing(NamedTuple):
    module: str
    #: The share of the model's outputs that other examples' inputs changed.
    share: float


class _ModuleCall(NamedTuple):
    name: str
    module: nn.Module
    arguments: tuple[tuple[Any, ...], dict[str, Any]]


def find_mixing(trainer: Trainer, batch: Any) -> Mixing | None:
    """Return the first module that mixes examples, or `None` if the model does not.

    It changes the model's arguments, not the batch, so mixup and the like in `step` do not count.
    """
    first, dim = _batch_dimension(trainer, batch)
    size, tried = first.size(dim), False
    for call in _outermost_calls(trainer, batch)[:_MAX_CALLS]:
        given = next(tensors_in(call.arguments), None)
        if given is None:
            continue
        dims = [d for d in range(min(2, given.dim())) if given.size(d) == size]
        if given.shape == first.shape and torch.equal(given, first.to(given)):
            dims = [dim]
        tried |= bool(dims)
        found = [_mixing_along(trainer, call, d, size) for d in dims]
        if found and all(found):
            return found[0]
    if not tried:
        raise ProbeError("No module is called with a tensor that has a row for each example.")
    return None


def _batch_dimension(trainer: Trainer, batch: Any) -> tuple[Tensor, int]:
    tensors = [tensor for tensor in tensors_in(batch) if tensor.dim()]
    stated = loaders.stated_batch_size(trainer.stream.source)
    for dim in (1, 0) if is_time_first(tensors) or _keeps_its_rows(trainer, tensors) else (0, 1):
        if not tensors or tensors[0].dim() <= dim:
            continue
        size = tensors[0].size(dim)
        shared = all(tensor.size(min(dim, tensor.dim() - 1)) == size for tensor in tensors)
        if size > 1 and (size == stated if stated else shared):
            return tensors[0], dim
    raise ProbeError("The batch shows no dimension along which two or more examples lie.")


def _keeps_its_rows(trainer: Trainer, tensors: list[Tensor]) -> bool:
    """Return whether a square input keeps its rows in a smaller batch: they are not examples."""
    source = trainer.stream.source
    if not tensors or not loaders.is_indexed(source) or not loaders.is_resizable(source):
        return False
    if not (rows := len(tensors[0])) > 1 or tensors[0].shape[:2] != (rows, rows):
        return False
    [smaller] = BatchStream(loaders.resized(source, rows - 1), trainer.seed).peek(1)
    return next(tensor for tensor in tensors_in(smaller) if tensor.dim()).size(0) == rows


def _outermost_calls(trainer: Trainer, batch: Any) -> list[_ModuleCall]:
    calls: list[_ModuleCall] = []
    names = {module: name for name, module in trainer.model.named_modules()}
    with evaluating(trainer), running_modules(trainer.model) as stack, ExitStack() as hooks:

        def record(module: nn.Module, args: Any, kwargs: Any) -> None:
            if len(stack) == 1:
                calls.append(_ModuleCall(names[module], module, copy_to((args, kwargs), None)))

        for module in names:
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        trainer.loss(batch)
    return calls


def _mixing_along(trainer: Trainer, call: _ModuleCall, dim: int, size: int) -> Mixing | None:
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    halves = order[: size // 2], order[size // 2 :]

    def mixed_shares(modules: dict[nn.Module, str]) -> dict[str, float]:
        base, *changed = (_outputs(trainer, call, modules, dim, r) for r in (order[:0], *halves))
        shares = {}
        for name, output in base.items():
            others = [each[name] for each in changed if name in each]
            if [other.shape for other in others] == [output.shape] * 2:
                one, other = (_responds(output, other) for other in others)
                shares[name] = float((one & other).float().mean())
        return shares

    share = mixed_shares({call.module: call.name}).get(call.name, 0.0)
    if share < 0.01:
        return None
    inside = {module: name for name, module in call.module.named_modules(prefix=call.name)}
    culprits = (name for name, share in mixed_shares(inside).items() if share >= 0.01)
    return Mixing(next(culprits, call.name), share)


def _outputs(
    trainer: Trainer, call: _ModuleCall, modules: dict[nn.Module, str], dim: int, rows: Tensor
) -> dict[str, Tensor]:
    """Replace these examples, and return each module's first output, in order of completion."""
    args, kwargs = copy_to(call.arguments, None)
    given = next(tensors_in([args, kwargs])).movedim(dim, 0)
    size, outputs = len(given), dict[str, Tensor]()
    # A model that scores all pairs in its batch, for a contrastive loss, mixes them on purpose.
    pairs = (size, size) if trainer.workload.loss is None else None

    def keep(name: str) -> Callable[..., None]:
        def hook(module: nn.Module, args: Any, result: Any) -> None:
            for tensor in tensors_in(result):
                by_example = tensor.numel() >= size and tensor.numel() % size == 0
                if tensor.is_floating_point() and by_example and tensor.shape != pairs:
                    outputs.setdefault(name, tensor.clone())

        return hook

    trainer.charge_evaluation(size)
    with evaluating(trainer), ExitStack() as stack:
        given[rows] = given.roll(1, 0)[rows]
        for module, name in modules.items():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_hook(keep(name)))
        with eagerly(), trainer.autocast(), _WithoutBatchNorm():
            call.module(*args, **kwargs)
    return outputs


def _responds(before: Tensor, after: Tensor) -> Tensor:
    """Mark the changes beyond rounding, which may differ where a layer regroups its examples."""
    change = (after - before).abs().nan_to_num(0, 0, 0)
    rounding = 4 * torch.finfo(before.dtype).eps * before.abs().nan_to_num(0, 0, 0).max()
    return change > torch.maximum(rounding, 1e-4 * change.max())


class _WithoutBatchNorm(TorchFunctionMode):
    """Skips batch norm, which mixes examples even in evaluation if it keeps no running mean."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") == "batch_norm" and args:
            return args[0]
        return func(*args, **(kwargs or {}))
