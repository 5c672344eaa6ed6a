"""A hand-written loop as a workload: each call of `step` or `update` is a turn of the script."""

import math
import traceback
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.engine.data.batches import count_examples
from trainprobe.engine.randomness import seeded
from trainprobe.errors import WorkloadError
from trainprobe.reporting.events import Finding
from trainprobe.scripts.loop.hand_loop import HandLoop
from trainprobe.scripts.loop.live_loop import LiveLoop
from trainprobe.scripts.loop.turns import Goal
from trainprobe.scripts.sandbox.process import Ended
from trainprobe.scripts.sources import Draws, Groups, Sampler, plain_loader
from trainprobe.workloads.script import Script
from trainprobe.workloads.workload import Workload


class Driver:
    """A script that ends under it, as some do on a loss of NaN, is started again."""

    def __init__(self, script: Script, seed: int, loop: HandLoop) -> None:
        self._script, self._seed, self._loop = script, seed, loop
        self._first = self._start()
        self._live: LiveLoop | None = self._first
        self._open = self._first

    def close(self) -> None:
        self._open.close()

    def workload(self) -> Workload:
        """A plain step is left to the probe's own trainer, so that every probe can see into it."""
        loop, run, first = self._loop, self._loop.run, self._first
        run.rates.start_at_peak(first.optimizers)
        size, is_drawn = run.batch_size or 1, first.source is None
        train, val = plain_loader(first.source), loop.val
        if isinstance(train, Sampler):
            train.batch_size = size
        keys: dict[str, Any]
        if loop.is_plain:
            keys = {"accumulation": run.accumulation, "clip": run.clip, "precision": run.precision}
            keys["step"] = self._loss
        else:
            keys = {"step": self._dry_step, "update": self._update}
            size *= run.accumulation
            if run.accumulation > 1 and not is_drawn:
                train = Groups(batches=train, size=run.accumulation, batch_size=size)
                val = None if val is None else Groups(batches=val, size=train.size, batch_size=size)
                keys["count"] = lambda group: sum(map(count_examples, group))
        if is_drawn:
            train, keys["count"] = Draws(batch_size=size), lambda _: size
        if not first.is_paired:
            message = (
                "The script draws its batches in a way that cannot be repeated, so each trial "
                "sees others, and comparisons are noisier. A DataLoader would mend that."
            )
            run.findings.append(Finding(code="script_unpaired", severity="note", message=message))
        return Workload(
            model=first.model,
            optimizer=first.optimizers,
            train=train,
            val=val,
            steps=run.steps,
            schedule=run.rates,
            **keys,
        )

    def _loss(self, _: nn.Module, batch: Any) -> Tensor:
        loss, batches = self._take("loss", [batch]), self._loop.run.accumulation
        # The trainer takes the mean over a step's batches, where the script's gradients add up.
        return loss * batches if batches > 1 else loss

    def _dry_step(self, _: nn.Module, batch: Any) -> Tensor:
        return self._take("dry step", self._group(batch))

    def _update(self, _: nn.Module, batch: Any) -> Tensor:
        return self._take("step", self._group(batch))

    def _group(self, batch: Any) -> list[Any]:
        is_group = self._loop.run.accumulation > 1 and self._first.source is not None
        return list(batch) if is_group else [batch]

    def _take(self, goal: Goal, batches: list[Any]) -> Tensor:
        for _ in range(2):
            live = self._live = self._live or self._start_again()
            try:
                return live.take(goal, batches, evaluating=not self._first.model.training)
            except Ended as end:
                self._live = None
                if _gave_up(end.error, live):
                    return next(p for p in self._first.weights if p.requires_grad).sum() * math.nan
                if end.error:
                    raise end.error from None
            except BaseException:
                self._live = None
                raise
        raise WorkloadError(
            "The script ends whenever it is made to take another step. Turn off what stops it "
            "early, or describe its training in a factory."
        )

    def _start(self) -> LiveLoop:
        with seeded(self._seed), torch.enable_grad():
            return LiveLoop(self._script, self._seed, self._loop)

    def _start_again(self) -> LiveLoop:
        self._open.close()
        self._open = self._start()
        self._open.adopt(self._first)
        return self._open


def _gave_up(error: BaseException | None, live: LiveLoop) -> bool:
    """Whether the script ended because its loss had blown up."""
    if isinstance(error, SystemExit | FloatingPointError):
        return True
    frames = traceback.walk_tb(error.__traceback__) if error else ()
    variables = [*live.variables.items(), *(item for f, _ in frames for item in f.f_locals.items())]
    return any(
        value.isnan().any() if isinstance(value, Tensor) else math.isnan(value)
        for _, value in variables
        if type(value) is float or (type(value) is Tensor and value.grad_fn)
    )
