"""Full runs, in a loop that owes nothing to trainprobe's trials. They are kept, to resume from."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.harness import DATA, Results
from benchmarks.tuning.workloads import STEPS, Workload
from benchmarks.workloads.stacked import batch_rows
from trainprobe.engine.schedules import WARMUP_SHARE, named_shape
from trainprobe.tuning.space import BUILT_IN

#: The ninths of a run after which it is validated, which are Hyperband's rungs.
NINTHS = (1, 3, 9)
Settings = dict[str, Any]


def _loss_after(ninth: int, training: Iterator[tuple[int, float]]) -> float:
    return next(loss for at, loss in training if at == ninth)


class Runs:
    def __init__(self, factory: Callable[..., Workload]) -> None:
        self._factory, self._results = factory, Results(DATA / f"tuning-{factory.__name__}.jsonl")

    def losses(self, settings: Settings, seed: int) -> Iterator[tuple[int, float]]:
        """The validation loss at each of `NINTHS`. It trains only as far as it is read."""
        training = self._train(settings, seed)
        for ninth in NINTHS:
            key = json.dumps([settings, seed, ninth], sort_keys=True)
            yield ninth, self._results.get(key, partial(_loss_after, ninth, training))

    def final(self, settings: Settings, seed: int) -> float:
        return dict(self.losses(settings, seed))[NINTHS[-1]]

    def _train(self, settings: Settings, seed: int) -> Iterator[tuple[int, float]]:
        torch.manual_seed(seed)
        workload = self._factory(**{k: v for k, v in settings.items() if k not in BUILT_IN})
        model, optimizer, loss_of = (workload[key] for key in ("model", "optimizer", "loss"))
        [group] = optimizer.param_groups
        group |= {name: settings[name] for name in ("lr", "weight_decay") if name in settings}
        if "beta1" in settings:
            group["momentum"] = settings["beta1"]
        if "beta2" in settings:
            group["betas"] = group["betas"][0], settings["beta2"]
        peak, schedule = group["lr"], (workload | settings)["schedule"]
        inputs, targets = workload["train"].dataset.columns
        batches = batch_rows(len(inputs), workload["train"].batch_size, seed)
        ends = {STEPS * ninth // 9 - 1: ninth for ninth in NINTHS}
        for step, rows in zip(range(STEPS), batches, strict=False):
            share = named_shape(schedule, step, STEPS, settings.get("warmup", WARMUP_SHARE))
            group["lr"] = peak * share
            for weight in group["params"]:
                weight.grad = None
            loss_of(model(inputs[rows]), targets[rows]).backward()
            if clip := workload.get("clip"):
                torch.nn.utils.clip_grad_norm_(group["params"], clip)
            optimizer.step()
            if step in ends:
                held_out, answers = workload["val"].dataset.columns
                with torch.no_grad():
                    loss = float(loss_of(model.eval()(held_out), answers))
                model.train()
                yield ends[step], loss if math.isfinite(loss) else math.inf
