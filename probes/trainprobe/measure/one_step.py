"""Describing one step of a workload, for `trainprobe check`."""

import time
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from trainprobe.engine.trainer import Trainer
from trainprobe.words import counted, duration, number, size


def describe_one_step(trainer: Trainer, steps: int) -> dict[str, str]:
    """Take two steps, and return labelled facts. `steps` is the length of the real run."""
    workload = trainer.workload
    weights = list(trainer.model.parameters())
    trained = sum(p.numel() for p in trainer.parameters if p.requires_grad)
    [batch], outputs = trainer.stream.peek(1), []
    # The first step pays for starting loaders and kernels, so the second is the one timed.
    with trainer.model.register_forward_hook(lambda _, __, out: outputs.append(_shape(out))):
        loss = float(trainer.step(0.0))
    began = time.perf_counter()
    float(trainer.step(0.0))
    seconds = time.perf_counter() - began
    assumed = "" if workload.steps else " (assumed: the workload gives no `steps`)"
    val, length = trainer.first_val_batches(1), trainer.stream.length
    return {
        "model": f"{type(trainer.model).__name__}, {sum(p.numel() for p in weights):,} "
        f"parameters ({size(sum(p.nbytes for p in weights))}), {trained:,} trained",
        "optimizer": " + ".join(type(optimizer).__name__ for optimizer in trainer.optimizers)
        + f" at {number(trainer.rates.baseline)}, {counted(len(trainer.rates.groups), 'group')}",
        "train": counted(length, "batch", "batches") if length else "a stream",
        "batch": _shape(batch),
        "val batch": _shape(val[0]) if val else "none",
        "output": outputs[-1] if outputs else "none: `step` calls the model's parts",
        "loss": number(loss),
        "step": f"{duration(seconds)} on {trainer.device}, in {workload.precision}",
        "real run": f"{steps:,} steps{assumed}, "
        f"{steps * trainer.batch_size * workload.accumulation:,} examples, "
        f"about {duration(seconds * steps)}",
    }


def _shape(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_shape(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple) and len(value) <= 6:
        return f"({', '.join(map(_shape, value))})"
    return str(getattr(value, "described_as", type(value).__name__))
