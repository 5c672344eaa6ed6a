"""The state that every trial starts from, and the state that the user gets back."""

import inspect
import itertools
from typing import Any

import torch

from trainprobe.engine.data.loaders import generators_of
from trainprobe.engine.ranks import shard_of
from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.companions import companions_of
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.trainer import Trainer
from trainprobe.engine.validation import optimizers_of
from trainprobe.workloads.workload import Workload


def snapshot_user_objects(workload: Workload, place: Place) -> Snapshot:
    """Snapshot the user's objects. Call this before creating a `Trainer`, which changes them."""
    optimizers = optimizers_of(workload)
    companions = companions_of(workload, optimizers)
    generators = map(generators_of, (workload.train, workload.val))
    roots = [workload.model, *companions.state, *optimizers, *generators]
    return Snapshot(roots, place, shallow=companions.holders)


class StartingPoint:
    """A snapshot of the trainer, from which all of a probe's stages and trials start."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._snapshot = trainer.snapshot()

    def rewind(self, position: int, order: int = 0) -> None:
        """Restore the snapshot, and go to this position in the data."""
        self._snapshot.restore()
        self._reset_model()
        self._trainer.begin(position, order)

    def __enter__(self) -> "StartingPoint":
        return self

    def __exit__(self, *_: object) -> None:
        self._snapshot.close()

    def _reset_model(self) -> None:
        """Call the model's `reset()` to clear its hidden state. Undo it if it resets weights."""
        model = self._trainer.model
        reset = getattr(model, "reset", None)
        if not inspect.ismethod(reset) or not _needs_no_arguments(reset):
            return
        before = [shard_of(w).detach().clone() for w in itertools.islice(model.parameters(), 1)]
        reset()
        if not all(map(torch.equal, before, map(shard_of, model.parameters()))):
            self._snapshot.restore()


def _needs_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    return True
