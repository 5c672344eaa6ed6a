"""Reading the plan of a Hugging Face or Lightning Trainer. Its loop is probed like any other."""

import math
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from trainprobe.workloads.hugging_face import first_eval_loader, refuse_online_trainers


class TrainerPlan(NamedTuple):
    name: str
    steps: int | None
    #: Creates its validation loader, which the Trainer itself may not use until the loop has ended.
    val: Callable[[], Any]
    #: Makes the current epoch endless. Its end may otherwise be only a step away.
    stay_in_epoch: Callable[[], None] = lambda: None


def plan_of_trainer(frames: list[FrameType]) -> TrainerPlan | None:
    return next(filter(None, (_plan_of(frame.f_locals.get("self")) for frame in frames)), None)


def _plan_of(trainer: Any) -> TrainerPlan | None:
    kinds = [kind for kind in type(trainer).__mro__ if kind.__name__ == "Trainer"]
    package = kinds[-1].__module__.partition(".")[0] if kinds else ""
    if package == "transformers":
        refuse_online_trainers(trainer)
        name = f"{type(trainer).__name__}, of Transformers"
        return TrainerPlan(name, int(trainer.state.max_steps), lambda: first_eval_loader(trainer))
    if package in ("lightning", "pytorch_lightning"):
        planned = trainer.estimated_stepping_batches
        steps = int(planned) if 0 < planned < math.inf else None
        val, stay = lambda: _first(trainer.val_dataloaders), lambda: _stay_in_epoch(trainer)
        return TrainerPlan("Lightning's Trainer", steps, val, stay)
    return None


def _stay_in_epoch(trainer: Any) -> None:
    loop, trainer.limit_val_batches = trainer.fit_loop, 0
    loop.max_batches = math.inf
    loop._data_fetcher.length = loop._data_fetcher.length and math.inf


def _first(loaders: Any) -> Any:
    return next(iter(loaders), None) if isinstance(loaders, list | tuple) else loaders
