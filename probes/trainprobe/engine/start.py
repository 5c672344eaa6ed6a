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


def users_state(workload: Workload, place: Place) -> Snapshot:
    """Take it before a `Trainer` is made, which moves the model and switches its mode."""
    optimizers = optimizers_of(workload)
    beside = companions_of(workload, optimizers)
    generators = map(generators_of, (workload.train, workload.val))
    roots = [workload.model, *beside.state, *optimizers, *generators]
    return Snapshot(roots, place, shallow=beside.holders)


class StartingPoint:
    """The trainer's state now. A probe holds one, and all of its stages and trials share it."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._snapshot = trainer.snapshot()

    def rewind(self, position: int, order: int = 0) -> None:
        """Go back to the state, and to this place in the data."""
        self._snapshot.restore()
        self._reset_model()
        self._trainer.begin(position, order)

    def __enter__(self) -> "StartingPoint":
        return self

    def __exit__(self, *_: object) -> None:
        self._snapshot.close()

    def _reset_model(self) -> None:
        """A model's `reset()` clears its hidden state. One that resets its weights is undone."""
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
