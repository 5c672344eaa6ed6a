"""Preparing a workload for training, and restoring it afterwards."""

import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from trainprobe.engine.building import DataResizer, build_at
from trainprobe.engine.checkpoint import load_checkpoint
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.devices import choose_device, describe_device
from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.optional import np
from trainprobe.engine.randomness import seeded
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.schedules import ScheduleShape
from trainprobe.engine.start import snapshot_user_objects
from trainprobe.engine.state.backup import Place
from trainprobe.engine.trainer import Trainer
from trainprobe.version import __version__
from trainprobe.workloads import targets
from trainprobe.workloads.script_guard import refusing_scripts

VERSIONS = {
    "trainprobe": __version__,
    "python": platform.python_version(),
    "torch": str(torch.__version__),
} | ({"numpy": np.__version__} if np else {})


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """The options that every probe has."""

    batch_size: int | None
    snapshot: Place
    checkpoint: str | None
    lr: float | None
    weight_decay: float | None


@dataclass(kw_only=True)
class PreparedWorkload:
    """A workload that is ready to train, and the objects that train it."""

    trainer: Trainer
    evaluation: Evaluation
    schedule: ScheduleShape
    train_at: DataResizer
    replicas: int
    processes: list[int]

    def describe(self) -> dict[str, Any]:
        """Return the fields of the `Started` event that come from the workload."""
        trainer, workload = self.trainer, self.trainer.workload
        described = {
            "model": type(workload.model).__name__,
            "parameters": sum(p.numel() for p in trainer.parameters if p.requires_grad),
            "optimizer": " + ".join(type(optimizer).__name__ for optimizer in trainer.optimizers),
            "lr": trainer.rates.baseline,
            "batch_size": trainer.batch_size,
            "accumulation": int(workload.accumulation),
            "steps": workload.steps and int(workload.steps),
            "schedule": workload.schedule if isinstance(workload.schedule, str) else "custom",
            "clip": workload.clip,
            "precision": workload.precision,
        } | ({"ranks": RANKS.count} if RANKS.count > 1 else {})
        device = describe_device(trainer.device)
        return {"workload": described, "device": device, "versions": VERSIONS}

    def example_count(self) -> float:
        """Return what the workload's `count` gives for one example, such as its tokens."""
        trainer, examples = self.trainer, self.trainer.examples
        [first] = trainer.stream.peek(1)
        in_first = examples(first) if examples.is_uneven else examples.size
        return max(1, trainer.count(first)) / (in_first * RANKS.replicas)


@contextmanager
def set_up(
    target: object, params: dict[str, Any], seed: int, device: str, options: CommonOptions
) -> Iterator[PreparedWorkload]:
    """Build the workload and its trainer. When the block ends, restore the user's objects."""
    with seeded(seed), torch.enable_grad(), ExitStack() as stack:
        with refusing_scripts():
            factory = stack.enter_context(targets.load(target))
        size = options.batch_size and RANKS.share_of(options.batch_size)
        built = build_at(factory, params, seed, size)
        workload, place = built.workload, options.snapshot
        stack.enter_context(snapshot_user_objects(workload, "aside" if place == "auto" else place))
        stream = stack.enter_context(closing(BatchStream(workload.train, seed)))
        examples, chosen = built.count_examples(stream), choose_device(device, workload.model)
        trainer = Trainer(workload, chosen, seed, place, stream, examples)
        if options.checkpoint is not None:
            load_checkpoint(options.checkpoint, trainer)
        if options.lr is not None:
            trainer.rates.baseline = options.lr
        if options.weight_decay is not None:
            trainer.rates.set_weight_decay(options.weight_decay)
        trainer.zero_gradients()
        trainer.begin(0)
        schedule = ScheduleShape(
            workload.schedule, built.scheduled_steps, trainer.optimizers[0], built.epochs
        )
        yield PreparedWorkload(
            trainer=trainer,
            evaluation=Evaluation(trainer),
            schedule=schedule.with_length(workload.steps or schedule.steps),
            train_at=DataResizer(factory, params, seed, workload.train),
            replicas=RANKS.replicas,
            processes=RANKS.gather(os.getpid()),
        )
