"""One probe from start to end: build the workload, run the probe, put everything back."""

import dataclasses
import inspect
import json
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainprobe import probes
from trainprobe.caching.fingerprint import fingerprint
from trainprobe.caching.store import Cache
from trainprobe.caching.trial_cache import TrialCache
from trainprobe.engine.checkpoint import load_checkpoint
from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import count_examples
from trainprobe.engine.devices import choose_device, describe_device
from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.randomness import seed_all, seeded
from trainprobe.engine.schedules import Schedule
from trainprobe.engine.start import StartingPoint
from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.trainer import Trainer
from trainprobe.engine.usage import Usage
from trainprobe.engine.validation import companions_of, optimizers_of, validate
from trainprobe.options import Probe
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.wire import Scalar
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.warm_up import warm_up
from trainprobe.version import __version__
from trainprobe.words import counted, some_of
from trainprobe.workloads import targets
from trainprobe.workloads.script_guard import refusing_scripts
from trainprobe.workloads.workload import Workload, as_workload

VERSIONS = {
    "trainprobe": __version__,
    "python": platform.python_version(),
    "torch": str(torch.__version__),
    "numpy": np.__version__,
}


def execute(
    target: object,
    probe: Probe,
    params: dict[str, Any],
    *,
    seed: int,
    device: str,
    cache: Cache | None,
    emit: Callable[[events.AnyEvent], None],
    project: Path | None = None,
) -> None:
    began = time.perf_counter()
    with open_context(
        target, probe, params, seed=seed, device=device, cache=cache, emit=emit, project=project
    ) as context:
        probes.run(probe, context)
        _report_on_data(context)
    usage = context.trainer.usage
    cost = events.Cost(
        steps=usage.steps,
        trained_examples=usage.trained_examples,
        evaluated_examples=usage.evaluated_examples,
        seconds=time.perf_counter() - began,
    )
    emit(events.Finished(cost=cost))


@contextmanager
def open_context(
    target: object,
    probe: Probe,
    params: dict[str, Any],
    *,
    seed: int,
    device: str,
    cache: Cache | None,
    emit: Callable[[events.AnyEvent], None],
    project: Path | None = None,
) -> Iterator[ProbeContext]:
    """The workload at its starting point. However the block ends, all is put back as it was.

    `project` holds the code that the cache's key covers, where the target does not show it.
    """
    with seeded(seed), torch.enable_grad(), ExitStack() as stack:
        with refusing_scripts():
            factory = stack.enter_context(targets.load(target))
        workload, own_steps = _build(factory, params, seed, probe.batch_size)
        place: Place = "aside" if probe.snapshot == "auto" else probe.snapshot
        stack.enter_context(Snapshot(_live_objects(workload), place))
        trainer = Trainer(workload, choose_device(device, workload.model), seed, probe.snapshot)
        stack.callback(trainer.stream.close)
        _apply_options(probe, trainer)
        emit(_started(probe, params, trainer))
        trainer.zero_gradients()
        trainer.begin(0)
        out = Reporter(emit)
        key = fingerprint(trainer, params, project or targets.project_of(target)) if cache else ""
        if key is None:
            why = "The project has too many files to tell whether its code changed"
            out.finding("note", "cache_unused", f"{why}. Name its data in .trainprobeignore.")
        trials = TrialCache(trainer, cache, key) if key else TrialCache(trainer)
        schedule = Schedule(workload.schedule, own_steps, trainer.optimizers[0])
        schedule = schedule.lasting(workload.steps or schedule.steps)
        [first] = trainer.stream.peek(1)
        batch_size = loaders.stated_batch_size(workload.train) or count_examples(first)
        if probe.after_steps:
            rates = [trainer.rates.own * share for share in schedule.opening(probe.after_steps)]
            trials = warm_up(trials, out, rates)
        yield ProbeContext(
            trainer=trainer,
            evaluation=Evaluation(trainer),
            start=stack.enter_context(closing(StartingPoint(trainer))),
            position=trainer.stream.position,
            batch_size=batch_size,
            example_count=max(1, trainer.count(first)) / batch_size,
            schedule=schedule,
            cache=trials,
            out=out,
            train_at=_Resizer(factory, params, seed, workload.train),
            rebuilt=partial(_rebuilt, factory, probe, params, trainer),
        )


class _Resizer:
    """Keeps the last data that can be read again, since a factory may be slow to call."""

    def __init__(
        self, factory: targets.Factory, params: dict[str, Any], seed: int, own: Iterable[Any]
    ) -> None:
        self._factory, self._params, self._seed, self._own = factory, params, seed, own
        self._kept: dict[int, Iterable[Any]] = {}

    def __call__(self, batch_size: int) -> Iterable[Any]:
        if not targets.takes(self._factory, "batch_size"):
            return loaders.resized(self._own, batch_size)
        if batch_size in self._kept:
            return self._kept[batch_size]
        self._kept = {}
        with seeded(self._seed):
            train = as_workload(self._factory(**self._params | {"batch_size": batch_size})).train
        if isinstance(train, Sequence) or loaders.is_indexed(train):
            self._kept[batch_size] = train
        return train


@contextmanager
def _rebuilt(
    factory: targets.Factory,
    probe: Probe,
    params: dict[str, Any],
    trainer: Trainer,
    changes: Mapping[str, Any],
) -> Iterator[ProbeContext]:
    """Its work is charged to `trainer`."""
    with open_context(
        factory,
        probe,
        params | dict(changes),
        seed=trainer.seed,
        device=str(trainer.device),
        cache=None,
        emit=lambda _: None,
    ) as context:
        try:
            yield context
        finally:
            trainer.usage.add(context.trainer.usage.since(Usage()))


def _apply_options(probe: Probe, trainer: Trainer) -> None:
    if probe.checkpoint is not None:
        load_checkpoint(probe.checkpoint, trainer)
    if probe.lr is not None:
        trainer.rates.own = probe.lr
    if probe.weight_decay is not None:
        trainer.rates.set_weight_decay(probe.weight_decay)


def _build(
    factory: targets.Factory, params: dict[str, Any], seed: int, batch_size: int | None
) -> tuple[Workload, int | None]:
    """The workload, and the `steps` that its schedule was written for."""

    def call(**changes: Any) -> Workload:
        targets.check_params(factory, params | changes)
        seed_all(seed)
        workload = as_workload(factory(**params | changes))
        validate(workload)
        return workload

    own_argument = targets.takes(factory, "batch_size") and targets.argument(
        factory, params, "batch_size"
    )
    if batch_size and own_argument is inspect.Parameter.empty:  # it has no size of its own
        params, batch_size = params | {"batch_size": batch_size}, None
    workload = call()
    if batch_size is None:
        return workload, workload.steps
    own_size, steps = loaders.stated_batch_size(workload.train), workload.steps
    if targets.takes(factory, "batch_size"):
        own_size = own_size or own_argument
        del workload  # two models may not fit at once
        workload = call(batch_size=batch_size)
    else:
        workload.train = loaders.resized(workload.train, batch_size)
    if steps and own_size:  # the real run keeps its length in examples
        steps = max(1, round(steps * own_size / batch_size))
    return dataclasses.replace(workload, steps=steps), workload.steps


def _live_objects(workload: Workload) -> list[object]:
    generators = map(loaders.generators_of, (workload.train, workload.val))
    return [workload.model, *companions_of(workload), *optimizers_of(workload), *generators]


def _started(probe: Probe, params: dict[str, Any], trainer: Trainer) -> events.Started:
    workload = trainer.workload
    described: dict[str, Scalar] = {
        "model": type(workload.model).__name__,
        "parameters": sum(p.numel() for p in trainer.parameters if p.requires_grad),
        "optimizer": " + ".join(type(optimizer).__name__ for optimizer in trainer.optimizers),
        "lr": trainer.rates.own,
        "batch_size": loaders.stated_batch_size(workload.train),
        "accumulation": int(workload.accumulation),
        "steps": workload.steps and int(workload.steps),
        "schedule": workload.schedule if isinstance(workload.schedule, str) else "custom",
        "clip": workload.clip,
        "precision": workload.precision,
    }
    return events.Started(
        options=probe.model_dump(mode="json"),
        params={name: _as_json(value) for name, value in params.items()},
        seed=trainer.seed,
        device=describe_device(trainer.device),
        workload=described,
        versions=VERSIONS,
    )


def _as_json(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return repr(value)


def _report_on_data(context: ProbeContext) -> None:
    usage = context.trainer.usage
    if bad := sorted(usage.bad_batches):
        context.out.finding(
            "warning",
            "non_finite_input",
            f"Skipped {counted(len(bad), 'batch', 'batches')} of `train` for holding NaN or "
            f"infinity (counting from 0: {some_of(bad)}). The real run would be ruined by the "
            "first, so clean or mask those values.",
        )
    if usage.evaluated_in_training_mode:
        context.out.finding(
            "note",
            "evaluated_in_training_mode",
            "The loss could not be had in evaluation mode, so held-out batches were scored in "
            "training mode, with dropout and batch statistics. Give `score` to decide otherwise.",
        )
    if usage.ran_out_after:
        context.out.finding(
            "note",
            "data_ran_out",
            f"`train` ran out after {counted(usage.ran_out_after, 'batch', 'batches')}, "
            "which were then repeated. Pass a longer stream or a DataLoader for fresh ones.",
        )
