"""A script's loop as a workload: each call of `step` or `update` runs the loop's body."""

import gc
import math
import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.caching.digest import digest
from trainprobe.engine.data.batches import copy_to, count_examples, tensors_in
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.optional import eagerly, np
from trainprobe.engine.randomness import seed_all
from trainprobe.engine.ranks import RANKS, reshard
from trainprobe.loop.batches import Draw, Draws, Groups, Sampler, Samplers, as_data
from trainprobe.loop.body import LoopBody
from trainprobe.loop.first_steps import FirstSteps
from trainprobe.loop.output_cache import OutputCache
from trainprobe.loop.real_run import LoopIsSpent, RealRun
from trainprobe.loop.turns import Goal, Turns
from trainprobe.loop.watcher import Watcher
from trainprobe.workloads.hooks import StepHooks
from trainprobe.workloads.rates_by_step import RatesByStep
from trainprobe.workloads.workload import Workload

_LONGEST_LAG = 3


class Driver(StepHooks):
    """A plain step is left to the probe's own trainer, so that every probe can see into it.

    A loop with one source of batches is fed the probe's, and its counters stand still, so it never
    evaluates or saves. One that draws its own batches needs its counters for that. It runs on, and
    is started over for each trial.
    """

    is_script = True

    def __init__(
        self, watcher: Watcher, first: FirstSteps, body: LoopBody, samplers: Samplers, run: RealRun
    ) -> None:
        self._first, self._body, self._samplers, self._run = first, body, samplers, run
        self._source, self._is_plain = first.source, not first.quirks
        self._modules = list(watcher.modules)
        self._model = _model_of(first.weights, self._modules)
        self._cache = OutputCache(self._modules, 0 if watcher.differentiates else 2)
        self._turns = Turns(watcher, first, body, self._model)
        self._goal: Goal = "loss" if self._is_plain else "dry step"
        self._lag, self._next, self.is_paired = 0, -1, True
        self.has_known_end = run.has_known_end
        samplers.hook(body.variables)
        # Where a snapshot of the optimizer finds them.
        vars(first.optimizers[0])["_beside"] = first.teachers + watcher.scalers * (
            not self._is_plain
        )
        with eagerly(), self._turns.leaving_no_trace():
            if self._source is None:
                draws = [Draw(position=position, seed=0) for position in (0, 5)]
                self.is_paired = self._inputs_for(draws[0]) == self._inputs_for(draws[1])
                self._next = -1
            else:
                self._find_the_way_in()

    def workload(self, val: Any) -> Workload:
        run, made = self._run, self._first.scheduled
        optimizers = [each for each in made if each in self._first.optimizers]
        rates = RatesByStep(run.rates, run.peaks)
        rates.start_at_peak(optimizers)
        size, train, val = run.batch_size or 1, as_data(self._source), as_data(val)
        if isinstance(train, Sampler):
            train.batch_size = size
        keys: dict[str, Any] = {"accumulation": run.accumulation, "clip": run.clip}
        keys["precision"] = run.precision
        if not self._is_plain:
            keys, size = {"update": self._update}, size * run.accumulation
            if run.accumulation > 1 and train is not None:
                train = Groups(batches=train, size=run.accumulation, batch_size=size)
                val = None if val is None else Groups(batches=val, size=train.size, batch_size=size)
                keys["count"] = lambda group: sum(map(count_examples, group))
        if train is None:
            train, keys["count"] = Draws(batch_size=size), lambda _: size
        parts = {"model": self._model, "optimizer": optimizers, "train": train, "val": val}
        return Workload(**parts, step=self, steps=run.steps, schedule=rates, **keys)

    def begin(self) -> None:
        self._body.forget()
        self._next = -1

    def __call__(self, _: nn.Module, batch: Any) -> Tensor:
        loss, batches = self._take(self._goal, batch), self._run.accumulation
        # The trainer takes the mean over a step's batches, where the script's gradients add up.
        return loss * batches if batches > 1 and self._is_plain else loss

    def _update(self, _: nn.Module, batch: Any) -> Tensor:
        return self._take("step", batch)

    def _take(self, goal: Goal, batch: Any) -> Tensor:
        try:
            if self._source is None:
                self._go_to(batch)
                return self._turns.take(goal, [])
            is_group = not self._is_plain and self._run.accumulation > 1
            batches = list(batch) if is_group else [batch]
            for _ in range(self._lag):  # it fetches ahead, so these first have to reach the model
                with self._cache.answering():
                    self._feed(self._goal, [copy_to(each, None) for each in batches])
            return self._feed(goal, batches)
        except (Exception, SystemExit) as error:
            self._next = -1
            if not _gave_up(error, self._body.names):
                raise
            return torch.full((), math.nan)

    def _feed(self, goal: Goal, batches: list[Any]) -> Tensor:
        numbers = self._body.variables.numbers()
        try:
            return self._turns.take(goal, batches)
        finally:
            self._body.variables.restore(numbers)

    def _find_the_way_in(self) -> None:
        """How much of a turn must run for a batch to be fetched, and how many it then waits."""
        stream, count = BatchStream(as_data(self._source), 0), self._run.accumulation
        one, *others = stream.peek(2)
        stream.close()
        if not self._is_plain:
            self._turns.take("dry step", [one])  # so that its counters stand between two steps
            one, others = (
                ([one] * count, [[b] * count for b in others]) if count > 1 else (one, others)
            )
        for runs_to_the_end in (not self._is_plain, True):
            self._turns.runs_to_the_end = runs_to_the_end
            seen = [self._inputs_for(one) for _ in range(_LONGEST_LAG)]
            if self._turns.has_fetched:
                later = [self._inputs_for(other) for other in others * _LONGEST_LAG]
                lag = next((lag for lag, inputs in enumerate(later) if inputs != seen[-1]), 0)
                self._lag = max(RANKS.gather(lag))
                return
        raise LoopIsSpent("asks its loader for no more batches")

    def _inputs_for(self, batch: Any) -> str:
        """A digest of what the model is given, when the script is given this batch."""
        seen: list[list[Tensor]] = []
        with ExitStack() as hooks:
            for module in self._modules:
                hooks.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, *inputs: seen.append([t.detach() for t in tensors_in(inputs)]),
                        with_kwargs=True,
                    )
                )
            seed_all(0)
            loss = self._take(self._goal, copy_to(batch, None))
        # Not the later ones, which may hold a hidden state from the turn before.
        return digest(
            [inputs[:1] for inputs in seen[-len(self._modules) :]] or float(loss.detach())
        )

    def _go_to(self, draw: Draw) -> None:
        if draw.position != self._next:
            self._body.restart()
            seed_all(draw.seed)
            for index, reseed in enumerate(_seeders_in(self._body), start=1):
                reseed(draw.seed + index)
        self._next = draw.position + 1


def _gave_up(error: BaseException, names: dict[str, Any]) -> bool:
    """Whether the script left its loop, or passed over a batch, because its loss had blown up."""
    if isinstance(error, SystemExit | FloatingPointError):
        return True
    scopes = [names, *(frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__))]
    variables = (item for scope in scopes for item in list(scope.items()))
    return "memory" not in str(error).lower() and any(_has_blown_up(*each) for each in variables)


def _has_blown_up(name: str, value: object) -> bool:
    if type(value) is Tensor and value.grad_fn:  # a mask's infinities are no fault
        return bool(value.isnan().any() or value.isinf().all())
    return type(value) is float and name == "loss" and not math.isfinite(value)


def _seeders_in(body: LoopBody) -> Iterator[Callable[[int], object]]:
    for value in {id(value): value for _, value in body.variables.items()}.values():
        if isinstance(value, torch.Generator):
            yield value.manual_seed
        elif isinstance(value, random.Random) or (np and isinstance(value, np.random.RandomState)):
            yield value.seed
        elif np and isinstance(value, np.random.Generator):
            bits = value.bit_generator
            yield lambda seed: setattr(bits, "state", type(bits)(seed).state)  # noqa: B023


def _model_of(weights: list[Tensor], called: list[nn.Module]) -> nn.Module:
    """The fewest modules that hold the weights, under one parent."""
    found = called + [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    modules = [each for each in found if "_modules" in vars(each)]  # one may be half built
    for module in modules:
        reshard(module)
    left, parts = set(weights), list[nn.Module]()

    def merit(module: nn.Module) -> tuple[int, bool, bool, int]:
        held, size = left.intersection(module.parameters()), len(list(module.modules()))
        return len(held), hasattr(type(module), "training_step"), module in called, -size

    while modules and merit(best := max(modules, key=merit))[0]:
        parts.append(best)
        left.difference_update(best.parameters())
    # A model that the script trains in evaluation mode must stay so, under a parent that trains.
    if len(parts) == 1 and parts[0].training and not left:
        return parts[0]
    parent = nn.ModuleList(parts)
    loose: Any = {f"weight_{i}": w for i, w in enumerate(w for w in weights if w in left)}
    parent._parameters.update(loose)
    return parent
