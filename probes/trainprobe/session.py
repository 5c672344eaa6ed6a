"""One probe from start to end: build the workload, run the probe, put everything back."""

import json
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainprobe import probes
from trainprobe.caching.fingerprint import fingerprint
from trainprobe.caching.store import Cache
from trainprobe.caching.trial_cache import TrialCache
from trainprobe.engine.building import Resizer, build_at
from trainprobe.engine.checkpoint import load_checkpoint
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.devices import choose_device, describe_device
from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.findings import report_on_set_up
from trainprobe.engine.randomness import seeded
from trainprobe.engine.schedules import Schedule
from trainprobe.engine.start import StartingPoint, users_state
from trainprobe.engine.state.backup import Place
from trainprobe.engine.trainer import Trainer
from trainprobe.engine.usage import Usage
from trainprobe.options import Probe
from trainprobe.reporting import events
from trainprobe.reporting.labels import with_labels
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.wire import Scalar
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.warm_up import warm_up
from trainprobe.version import __version__
from trainprobe.workloads import targets
from trainprobe.workloads.script_guard import refusing_scripts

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
    known: Sequence[events.Finding] = (),
) -> None:
    began = time.perf_counter()
    with open_context(
        target, probe, params, seed=seed, device=device, cache=cache, emit=emit, project=project
    ) as context:
        probes.run(probe, replace(context, known=known))
        report_on_set_up(context.trainer, context.schedule, context.out)
    emit(events.Finished(cost=cost_of(context.trainer.usage, time.perf_counter() - began)))


def cost_of(usage: Usage, seconds: float = 0) -> events.Cost:
    return events.Cost(
        steps=usage.steps,
        trained_examples=usage.trained_examples,
        evaluated_examples=usage.evaluated_examples,
        seconds=seconds,
    )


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
        built = build_at(factory, params, seed, probe.batch_size)
        workload = built.workload
        place: Place = "aside" if probe.snapshot == "auto" else probe.snapshot
        stack.enter_context(users_state(workload, place))
        stream = stack.enter_context(closing(BatchStream(workload.train, seed)))
        examples, chosen = built.count_examples(stream), choose_device(device, workload.model)
        trainer = Trainer(workload, chosen, seed, probe.snapshot, stream, examples)
        _apply_options(probe, trainer)
        emit(_started(probe, params, trainer))
        trainer.zero_gradients()
        trainer.begin(0)
        out = Reporter(with_labels(emit, probe.labels))
        key = fingerprint(trainer, params, project or targets.project_of(target)) if cache else ""
        if key is None:
            why = "The project has too many files to tell whether its code changed"
            out.finding("note", "cache_unused", f"{why}. Name its data in .trainprobeignore.")
        trials = TrialCache(trainer, cache, key) if key else TrialCache(trainer)
        schedule = Schedule(workload.schedule, built.own_steps, trainer.optimizers[0], built.epochs)
        schedule = schedule.lasting(workload.steps or schedule.steps)
        [first] = trainer.stream.peek(1)
        in_first = examples(first) if examples.is_uneven else examples.size
        if probe.after_steps:
            rates = [trainer.rates.own * share for share in schedule.opening(probe.after_steps)]
            trials = warm_up(trials, out, rates)
        yield ProbeContext(
            trainer=trainer,
            evaluation=Evaluation(trainer),
            start=stack.enter_context(closing(StartingPoint(trainer))),
            position=trainer.stream.position,
            batch_size=examples.size,
            example_count=max(1, trainer.count(first)) / in_first,
            schedule=schedule,
            cache=trials,
            out=out,
            train_at=Resizer(factory, params, seed, workload.train),
        )


def _apply_options(probe: Probe, trainer: Trainer) -> None:
    if probe.checkpoint is not None:
        load_checkpoint(probe.checkpoint, trainer)
    if probe.lr is not None:
        trainer.rates.own = probe.lr
    if probe.weight_decay is not None:
        trainer.rates.set_weight_decay(probe.weight_decay)


def _started(probe: Probe, params: dict[str, Any], trainer: Trainer) -> events.Started:
    workload = trainer.workload
    described: dict[str, Scalar] = {
        "model": type(workload.model).__name__,
        "parameters": sum(p.numel() for p in trainer.parameters if p.requires_grad),
        "optimizer": " + ".join(type(optimizer).__name__ for optimizer in trainer.optimizers),
        "lr": trainer.rates.own,
        "batch_size": trainer.examples.size,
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
