"""Computing a batch's loss, in whichever way the workload defines it."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from trainprobe.errors import WorkloadError
from trainprobe.workloads.workload import Workload

_USE_STEP = "For other batches, give `step=lambda model, batch: ...`, which returns the loss."


def compute_loss(workload: Workload, batch: Any) -> Tensor:
    model = workload.model
    if workload.step is not None:
        return as_scalar(workload.step(model, batch), "`step`")
    if workload.loss is not None:
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise WorkloadError(
                f"`loss` needs (inputs, targets) batches, but this one is {_kind(batch)}. "
                + _USE_STEP
            )
        return as_scalar(workload.loss(_forward(model, batch[0]), batch[1]), "`loss`")
    if workload.update is not None:
        raise WorkloadError(
            "This needs the loss without a training step, which `update` cannot give. "
            "Add `step` or `loss` to the workload as well."
        )
    if not isinstance(batch, Mapping):
        raise WorkloadError(
            f"The workload has no `loss` and no `step`, and its batch is {_kind(batch)}, not a "
            f"mapping of keywords. For (inputs, targets) batches, give `loss`. {_USE_STEP}"
        )
    return as_scalar(model(**batch), "The model")


def as_scalar(result: Any, source: str) -> Tensor:
    """Return the loss as a scalar, from a tensor, a mapping or a model's output object."""
    loss = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", result)
    if not isinstance(loss, Tensor):
        raise WorkloadError(
            f"{source} returned {_kind(result)}, which holds no loss tensor. Return the loss "
            "without calling .item(); a Hugging Face model needs `labels` in its batches."
        )
    if loss.numel() != 1:
        raise WorkloadError(
            f"{source} returned a tensor of shape {tuple(loss.shape)}, but a loss is one number. "
            "Reduce it with .mean()."
        )
    return loss.reshape(())


def _forward(model: nn.Module, inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        forward = getattr(model, "_orig_mod", model).forward  # torch.compile hides the signature
        if inputs.keys() & inspect.signature(forward).parameters.keys():
            return model(**inputs)
    return model(inputs)


def _kind(value: object) -> str:
    length = f" of {len(value)}" if isinstance(value, list | tuple) else ""
    return "None" if value is None else f"a {type(value).__name__}{length}"
