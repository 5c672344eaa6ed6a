"""Presenting a script's loop as a workload, whose `step` or `update` runs the loop's body."""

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
from trainprobe.loop.batch_functions import BatchFunctions
from trainprobe.loop.batches import BatchFunction, BatchGroups, SeededBatch, SeededBatches, as_data
from trainprobe.loop.body import LoopBody
from trainprobe.loop.first_steps import FirstSteps
from trainprobe.loop.output_cache import OutputCache
from trainprobe.loop.real_run import LoopExhaustedError, RealRun
from trainprobe.loop.step_runner import Goal, StepRunner
from trainprobe.loop.watcher import Watcher
from trainprobe.workloads.hooks import StepHooks
from trainprobe.workloads.recorded_schedule import RecordedSchedule
from trainprobe.workloads.workload import Workload

#: How many iterations a batch may take to reach the model, in a loop that prefetches.
_MAX_PREFETCH = 3


class Driver(StepHooks):
    """The `step` of a script's workload.

    If the script's step is plain (it has no `FirstSteps.quirks`), the body only computes the loss.
    The engine then does the backward pass and the update, so every probe can see the gradients.
    Otherwise the workload gets an `update`, in which the script takes the whole step itself.

    A loop with one source of batches is fed the probe's batches. Its counters are held still, so it
    never evaluates or saves. A loop that draws its own batches needs its counters for that, so it
    runs on normally, and is restarted for each trial.
    """

    is_script = True

    def __init__(
        self,
        watcher: Watcher,
        first: FirstSteps,
        body: LoopBody,
        batch_functions: BatchFunctions,
        run: RealRun,
    ) -> None:
        self._first, self._body, self._real_run = first, body, run
        self._source, self._is_plain = first.source, not first.quirks
        self._modules = list(watcher.modules)
        self._model = _find_model(first.weights, self._modules)
        self._cache = OutputCache(self._modules, 0 if watcher.differentiates else 2)
        self._runner = StepRunner(watcher, first, body, self._model)
        self._goal: Goal = "loss" if self._is_plain else "dry step"
        self._prefetch, self._next_position = 0, -1
        #: Whether every trial can be given the same batches.
        self.is_paired = True
        self.has_known_end = run.has_known_end
        batch_functions.hook(body.variables)
        # Snapshots follow the optimizer's attributes, so these objects get restored too.
        scalers = [] if self._is_plain else watcher.scalers
        vars(first.optimizers[0])["_companions"] = first.teachers + scalers
        with eagerly(), self._runner.leaving_no_trace():
            if self._source is None:
                draws = [SeededBatch(position=position, seed=0) for position in (0, 5)]
                self.is_paired = self._digest_inputs(draws[0]) == self._digest_inputs(draws[1])
                self._next_position = -1
            else:
                self._measure_prefetch()

    def workload(self, val: Any) -> Workload:
        run, created = self._real_run, self._first.all_optimizers
        optimizers = [each for each in created if each in self._first.optimizers]
        schedule = RecordedSchedule(run.lrs, run.peak_lrs)
        schedule.start_at_peak(optimizers)
        size, train, val = run.batch_size or 1, as_data(self._source), as_data(val)
        if isinstance(train, BatchFunction):
            train.batch_size = size
        keys: dict[str, Any] = {"accumulation": run.accumulation, "clip": run.clip}
        keys["precision"] = run.precision
        if not self._is_plain:
            keys, size = {"update": self._update}, size * run.accumulation
            if run.accumulation > 1 and train is not None:
                train = BatchGroups(batches=train, size=run.accumulation, batch_size=size)
                if val is not None:
                    val = BatchGroups(batches=val, size=run.accumulation, batch_size=size)
                keys["count"] = lambda group: sum(map(count_examples, group))
        if train is None:
            train, keys["count"] = SeededBatches(batch_size=size), lambda _: size
        parts = {"model": self._model, "optimizer": optimizers, "train": train, "val": val}
        return Workload(**parts, step=self, steps=run.steps, schedule=schedule, **keys)

    def begin(self) -> None:
        self._body.reset_carried_state()
        self._next_position = -1

    def __call__(self, _: nn.Module, batch: Any) -> Tensor:
        loss, batches = self._run_body(self._goal, batch), self._real_run.accumulation
        # The engine averages over a step's batches, whereas the script's gradients add up.
        return loss * batches if batches > 1 and self._is_plain else loss

    def _update(self, _: nn.Module, batch: Any) -> Tensor:
        return self._run_body("step", batch)

    def _run_body(self, goal: Goal, batch: Any) -> Tensor:
        """Run the body on a batch and return the loss, which is NaN if the script has diverged."""
        try:
            if self._source is None:
                self._seek(batch)
                return self._runner.run(goal, [])
            is_group = not self._is_plain and self._real_run.accumulation > 1
            batches = list(batch) if is_group else [batch]
            for _ in range(self._prefetch):  # fill the loop's queue with these batches
                with self._cache.installed():
                    self._feed(self._goal, [copy_to(each, None) for each in batches])
            return self._feed(goal, batches)
        except (Exception, SystemExit) as error:
            self._next_position = -1
            if not _is_due_to_divergence(error, self._body.names):
                raise
            return torch.full((), math.nan)

    def _feed(self, goal: Goal, batches: list[Any]) -> Tensor:
        """Run the body on these batches, and then put the script's counters back."""
        numbers = self._body.variables.numbers()
        try:
            return self._runner.run(goal, batches)
        finally:
            self._body.variables.restore(numbers)

    def _measure_prefetch(self) -> None:
        """Find how much of the body must run to fetch a batch, and how far the loop prefetches."""
        stream, count = BatchStream(as_data(self._source), 0), self._real_run.accumulation
        one, *others = stream.peek(2)
        stream.close()
        if not self._is_plain:
            self._runner.run("dry step", [one])  # this leaves its counters between two steps
            if count > 1:
                one, others = [one] * count, [[other] * count for other in others]
        for runs_to_the_end in (not self._is_plain, True):
            self._runner.runs_to_the_end = runs_to_the_end
            seen = [self._digest_inputs(one) for _ in range(_MAX_PREFETCH)]
            if self._runner.has_fetched:
                later = [self._digest_inputs(other) for other in others * _MAX_PREFETCH]
                lag = next((lag for lag, inputs in enumerate(later) if inputs != seen[-1]), 0)
                self._prefetch = max(RANKS.gather(lag))
                return
        raise LoopExhaustedError("asks its loader for no more batches")

    def _digest_inputs(self, batch: Any) -> str:
        """Return a digest of the model's inputs when the script is given this batch."""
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
            loss = self._run_body(self._goal, copy_to(batch, None))
        # Only the first input counts. Others may hold a hidden state from the last iteration.
        return digest(
            [inputs[:1] for inputs in seen[-len(self._modules) :]] or float(loss.detach())
        )

    def _seek(self, draw: SeededBatch) -> None:
        """Restart and reseed the loop, unless this batch is the one that it would draw next."""
        if draw.position != self._next_position:
            self._body.restart()
            seed_all(draw.seed)
            for index, reseed in enumerate(_seeders_in(self._body), start=1):
                reseed(draw.seed + index)
        self._next_position = draw.position + 1


def _is_due_to_divergence(error: BaseException, names: dict[str, Any]) -> bool:
    """Return whether the script left its loop, or skipped a batch, because it had diverged."""
    if isinstance(error, SystemExit | FloatingPointError):
        return True
    scopes = [names, *(frame.f_locals for frame, _ in traceback.walk_tb(error.__traceback__))]
    variables = (item for scope in scopes for item in list(scope.items()))
    return "memory" not in str(error).lower() and any(_has_diverged(*each) for each in variables)


def _has_diverged(name: str, value: object) -> bool:
    if type(value) is Tensor and value.grad_fn:  # a mask may hold some infinities
        return bool(value.isnan().any() or value.isinf().all())
    return type(value) is float and name == "loss" and not math.isfinite(value)


def _seeders_in(body: LoopBody) -> Iterator[Callable[[int], object]]:
    """Yield a function that reseeds each random generator among the script's variables."""
    for value in {id(value): value for _, value in body.variables.items()}.values():
        if isinstance(value, torch.Generator):
            yield value.manual_seed
        elif isinstance(value, random.Random) or (np and isinstance(value, np.random.RandomState)):
            yield value.seed
        elif np and isinstance(value, np.random.Generator):
            bits = value.bit_generator
            yield lambda seed: setattr(bits, "state", type(bits)(seed).state)  # noqa: B023


def _find_model(weights: list[Tensor], called: list[nn.Module]) -> nn.Module:
    """Return one module that holds all the weights, made of as few of the script's as possible."""
    found = called + [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    modules = [each for each in found if "_modules" in vars(each)]  # one may be half built
    for module in modules:
        reshard(module)
    missing, parts = set(weights), list[nn.Module]()

    def preference(module: nn.Module) -> tuple[int, bool, bool, int]:
        held, size = missing.intersection(module.parameters()), len(list(module.modules()))
        return len(held), hasattr(type(module), "training_step"), module in called, -size

    while modules and preference(best := max(modules, key=preference))[0]:
        parts.append(best)
        missing.difference_update(best.parameters())
    # A model that is trained in evaluation mode gets a parent, so the engine leaves it so.
    if len(parts) == 1 and parts[0].training and not missing:
        return parts[0]
    parent = nn.ModuleList(parts)
    loose: Any = {f"weight_{i}": w for i, w in enumerate(w for w in weights if w in missing)}
    parent._parameters.update(loose)
    return parent
