"""A Hugging Face `Trainer` as a workload. Transformers itself is never imported."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from trainprobe.errors import WorkloadError
from trainprobe.workloads.recorded_schedule import RecordedSchedule

_ONLINE = {"GRPOTrainer", "PPOTrainer", "RLOOTrainer", "OnlineDPOTrainer"}


def describe(trainer: Any) -> dict[str, Any]:
    """Return the keys of a workload. The Trainer can still train afterwards as it would have."""
    args = trainer.args
    _refuse_what_cannot_be_probed(trainer)
    train = trainer.get_train_dataloader()
    steps = args.max_steps
    if steps <= 0:
        per_epoch = math.ceil(len(train) / args.gradient_accumulation_steps)
        steps = math.ceil(args.num_train_epochs * per_epoch)
    optimizer, schedule = _optimizer_and_schedule(trainer, steps)
    val = first_eval_loader(trainer)

    def step(model: Any, batch: Any) -> Tensor:
        _, items = trainer.get_batch_samples(iter([batch]), 1, args.device)
        if model.training and _overrides(trainer, "training_step"):
            return _loss_of_training_step(trainer, batch, items)
        with trainer.compute_loss_context_manager():
            inputs = trainer._prepare_inputs(batch)
            loss: Tensor = trainer.compute_loss(model, inputs, num_items_in_batch=items)
        return loss

    return {
        "model": trainer.model,
        "optimizer": optimizer,
        # Accelerate's wrapper only moves batches to the device, and hides the loader's sampler.
        "train": getattr(train, "base_dataloader", train),
        "val": getattr(val, "base_dataloader", val),
        "step": step,
        "steps": steps,
        "schedule": schedule,
        "accumulation": args.gradient_accumulation_steps,
        "clip": args.max_grad_norm if (args.max_grad_norm or 0) > 0 else None,
        "precision": "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32",
    }


def first_eval_loader(trainer: Any) -> Any:
    """Return a loader for the Trainer's first evaluation data set, or `None` if it has none."""
    names = list(trainer.eval_dataset) if isinstance(trainer.eval_dataset, dict) else [None]
    return None if trainer.eval_dataset is None else trainer.get_eval_dataloader(names[0])


def _refuse_what_cannot_be_probed(trainer: Any) -> None:
    if trainer.args.world_size > 1 or trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        raise WorkloadError(
            "The Trainer is set up for several processes, but a factory runs in one. Probe the "
            "command itself, as in `trainprobe run -- accelerate launch train.py`."
        )
    refuse_online_trainers(trainer)


def refuse_online_trainers(trainer: Any) -> None:
    if online := _ONLINE.intersection(kind.__name__ for kind in type(trainer).__mro__):
        raise WorkloadError(
            f"{min(online)} draws its data from the model, so its loss does not show which setting "
            "trains better. Compare whole runs by their reward."
        )


def _optimizer_and_schedule(trainer: Any, steps: int) -> tuple[Any, RecordedSchedule]:
    """Create the Trainer's optimizer, and record its schedule by stepping its scheduler."""
    schedule = RecordedSchedule()
    with _attributes_restored(trainer), warnings.catch_warnings(action="ignore"):
        trainer.create_optimizer_and_scheduler(steps)
        optimizer, scheduler = trainer.optimizer, trainer.lr_scheduler
        optimizer = getattr(optimizer, "optimizer", optimizer)
        follows_loss = "metrics" in scheduler.step.__code__.co_varnames
        state, groups = scheduler.state_dict(), [dict(group) for group in optimizer.param_groups]
        for step in range(steps):
            if step and not follows_loss:
                scheduler.step()
            schedule.record(optimizer.param_groups)
        scheduler.load_state_dict(state)
        for group, before in zip(optimizer.param_groups, groups, strict=True):
            group.update(before)
    if trainer.optimizer is None:  # the optimizer is ours, so it may be changed
        schedule.start_at_peak([optimizer])
    return optimizer, schedule


@contextmanager
def _attributes_restored(holder: object) -> Iterator[None]:
    before = dict(vars(holder))
    try:
        yield
    finally:
        vars(holder).clear()
        vars(holder).update(before)


def _overrides(trainer: Any, method: str) -> bool:
    base = sys.modules["transformers.trainer"].Trainer
    return getattr(type(trainer), method) is not getattr(base, method)


def _loss_of_training_step(trainer: Any, batch: Any, items: Any) -> Tensor:
    """Return the loss that a subclass's `training_step` would call `backward` on."""
    losses: list[Tensor] = []
    with _attributes_restored(trainer), _attributes_restored(trainer.accelerator):
        trainer.current_gradient_accumulation_steps = 1
        trainer.accelerator.backward = lambda loss, **_: losses.append(loss)
        trainer.training_step(trainer.model, batch, items)
    if not losses:
        raise WorkloadError(
            f"{type(trainer).__name__}.training_step does not call self.accelerator.backward, so "
            "its loss cannot be captured. Describe the step in a factory, as `update`."
        )
    return torch.stack([loss.reshape(()) for loss in losses]).sum()
