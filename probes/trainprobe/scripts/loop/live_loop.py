"""One start of a hand-written loop, kept going for as long as a probe needs it."""

import builtins
import itertools
import random
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from trainprobe.engine.data.batches import copy_to, tensors_in
from trainprobe.engine.randomness import seed_all
from trainprobe.errors import WorkloadError
from trainprobe.scripts.loop.first_steps import STEPS, FirstSteps
from trainprobe.scripts.loop.hand_loop import HandLoop
from trainprobe.scripts.loop.memory import Memory
from trainprobe.scripts.loop.rewinding import HOOK, Loops
from trainprobe.scripts.loop.turns import Goal, Turns
from trainprobe.scripts.loop.watcher import Watcher
from trainprobe.scripts.refusals import before_training
from trainprobe.scripts.sandbox.process import Ended, Process
from trainprobe.scripts.sources import Draw, plain_loader
from trainprobe.scripts.trainers import keep_fitting
from trainprobe.workloads.script import Script

_LONGEST_LAG = 3


class LiveLoop:
    """A loop that can be fed is held at one step, and so never evaluates, saves or ends.

    One that draws its own batches may need its counters for that. It runs on, and is rewound to
    its start for each trial.
    """

    def __init__(self, script: Script, seed: int, loop: HandLoop) -> None:
        self._steps = max(1, loop.run.steps - STEPS - 2)
        period = 1 if loop.is_plain else loop.run.accumulation
        self._loops = Loops(loop.places, longest=self._steps, period=period)
        self._dry: Goal = "loss" if loop.is_plain else "dry step"
        self._turns_in_step = loop.run.accumulation if loop.is_plain else 1
        self._lag, self._next, self._taken = 0, -1, 0
        with ExitStack() as stack:
            process = Process(script, seed, quiet=True, rewrite=self._loops.rewrite)
            stack.enter_context(process)
            process.patches.set(builtins, HOOK, self._loops.run)
            process.patches.wrap(itertools, "cycle", _cycle)
            try:
                self._take_over(Watcher(process, scaling=not loop.is_plain), loop)
            except Ended as end:
                raise before_training(process, end.error, again=True) from end.error
            self.close = stack.pop_all().close

    def take(self, goal: Goal, batches: list[Any], *, evaluating: bool = False) -> Tensor:
        self._turns.is_evaluating = evaluating
        if self.source is None:
            self._go_to(batches[0])
            return self._turns.take(goal, [])
        numbers = self.variables.numbers()
        for _ in range(self._lag):  # it fetches ahead, so these first have to reach the model
            with self._memory.answering():
                self._turns.take(self._dry, [copy_to(batch, None) for batch in batches])
            self.variables.restore(numbers)
        loss = self._turns.take(goal, batches)
        self.variables.restore(numbers)
        return loss

    def adopt(self, other: "LiveLoop") -> None:
        """From now on this start trains the other's model, with the other's optimizers."""
        if any(type(weight) is Tensor for weight in self.weights):
            raise WorkloadError(
                "The script ended during a trial, and cannot be started again since its weights "
                "are in no nn.Module. Turn off what stops it early, or write a factory."
            )
        ours = [*self.model.modules(), *self.optimizers]
        for mine, theirs in zip(ours, [*other.model.modules(), *other.optimizers], strict=True):
            mine.__dict__ = theirs.__dict__

    def _take_over(self, watcher: Watcher, loop: HandLoop) -> None:
        first = watcher.handler = FirstSteps(watcher, testing=False)
        watcher.process.resume()
        keep_fitting(watcher.process)
        self.variables = watcher.stop_watching()
        made = list(watcher.optimizers)
        self.optimizers = [made[index] for index in loop.optimizers]
        first.optimizers += [own for own in self.optimizers if own not in first.optimizers]
        # Where a snapshot of the optimizer finds them.
        vars(self.optimizers[0])["_scalers"] = [] if loop.is_plain else watcher.scalers
        self.source, self.weights = first.source, first.weights
        held = [value for _, value in self.variables.items() if isinstance(value, nn.Module)]
        self.model = _model_of(self.weights, [*watcher.modules, *held])
        self._modules = list(watcher.modules)
        self._memory = Memory(self._modules, 0 if watcher.differentiates else 2)
        self._turns = Turns(watcher, first, loop.backwards)
        self._start = self.variables.numbers()
        self._loops.is_held = self.source is not None
        self.is_paired = True
        with torch.compiler.set_stance("force_eager"):
            if self.source is None:
                draws = [Draw(position=position, seed=0) for position in (0, 5)]
                self.is_paired = self._inputs_for(draws[0]) == self._inputs_for(draws[1])
                self._next = -1
            else:
                self._lag = self._measure_lag()
        first.undo()

    def _measure_lag(self) -> int:
        """The turns that a batch takes to reach the model."""
        one, *others = itertools.islice(plain_loader(self.source), 2)
        seen = [self._inputs_for(one) for _ in range(_LONGEST_LAG)]
        later = (self._inputs_for(other) for other in others * _LONGEST_LAG)
        return next((lag for lag, inputs in enumerate(later) if inputs != seen[-1]), 0)

    def _inputs_for(self, batch: Any) -> list[str]:
        """A digest of what the model is given, when the script is given this batch."""
        seen: list[list[Tensor]] = []
        with ExitStack() as hooks:
            for module in self._modules:
                hooks.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, *inputs: seen.append(list(tensors_in(inputs))), with_kwargs=True
                    )
                )
            seed_all(0)
            self.take(self._dry, [copy_to(batch, self.weights[0].device)])
        last = seen[-len(self._modules) :]
        return [f"{t.detach().double().sum():.12g}" for inputs in last for t in inputs]

    def _go_to(self, draw: Draw) -> None:
        if draw.position != self._next or self._taken >= self._steps * self._turns_in_step:
            with self._memory.answering():
                if self._turns.is_at_loss:
                    self._turns.take("dry step", [])
                self.variables.restore(self._start)
                self._loops.rewind()
                self._seed(draw.seed)
                self._turns.take("dry step", [])  # which uses up a batch that was fetched ahead
            self._seed(draw.seed + 1)
            self._taken = 0
        self._next, self._taken = draw.position + 1, self._taken + 1

    def _seed(self, seed: int) -> None:
        seed_all(seed)
        seeders = filter(None, (_seeder_of(value) for _, value in self.variables.items()))
        for index, reseed in enumerate(seeders, start=2):
            reseed(seed + index)


def _cycle(cycle: Any, items: Any) -> Any:
    """A fed loader never ends, so the real `cycle` would keep every batch of every trial."""
    if not isinstance(items, DataLoader):
        return cycle(items)
    return itertools.chain.from_iterable(itertools.repeat(items))


def _seeder_of(value: object) -> Callable[[int], object] | None:
    match value:
        case torch.Generator():
            return value.manual_seed
        case random.Random() | np.random.RandomState():
            return value.seed
        case np.random.Generator():
            bits = value.bit_generator
            return lambda seed: setattr(bits, "state", type(bits)(seed).state)
    return None


def _model_of(weights: list[Tensor], modules: list[nn.Module]) -> nn.Module:
    """The fewest modules that hold the weights, under one parent."""
    left, parts = set(weights), []
    while modules:
        best = max(modules, key=lambda module: len(left.intersection(module.parameters())))
        if left.isdisjoint(best.parameters()):
            break
        parts.append(best)
        left.difference_update(best.parameters())
    # A model that the script trains in evaluation mode must stay so, under a parent that trains.
    if len(parts) == 1 and parts[0].training and not left:
        return parts[0]
    parent = nn.ModuleList(parts)
    loose: Any = {f"weight_{i}": w for i, w in enumerate(w for w in weights if w in left)}
    parent._parameters.update(loose)
    return parent
