"""Running one probe: build the workload, run the probe, and restore the user's objects."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from trainprobe import probes
from trainprobe.caching.data_digest import data_digest
from trainprobe.caching.digest import digest
from trainprobe.caching.fingerprint import fingerprint
from trainprobe.caching.store import Cache
from trainprobe.engine.setup import CommonOptions, set_up
from trainprobe.engine.start import StartingPoint
from trainprobe.engine.usage import Usage
from trainprobe.options import Probe
from trainprobe.remote import on_ranks
from trainprobe.reporting import events
from trainprobe.reporting.labels import with_labels
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.cache import TrialCache
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.findings import report_on_set_up
from trainprobe.trials.warm_up import warm_up
from trainprobe.workloads import targets

#: What to do with the workload once it is at its starting point.
Work = Callable[[Probe, ProbeContext], None]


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
    command: str = "",
    work: Work = probes.run,
) -> None:
    """Do `work`, which by default runs the probe, and send its events to `emit`."""
    began = time.perf_counter()
    with open_context(
        target,
        probe,
        params,
        seed=seed,
        device=device,
        cache=cache,
        emit=emit,
        project=project,
        command=command,
    ) as context:
        work(probe, context)
        report_on_set_up(context.trainer, context.schedule, context.out)
        cost = cost_of(context.trainer.usage, time.perf_counter() - began)
    emit(events.Finished(cost=cost))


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
    command: str = "",
) -> Iterator[ProbeContext]:
    """Yield the workload at its starting point, and restore it however the block ends.

    `project` is the folder whose code the cache key covers. By default it is found from `target`.
    For a script, the key also covers its `command`.
    """
    common = {each.name: getattr(probe, each.name) for each in fields(CommonOptions)}
    with on_ranks(set_up)(target, params, seed, device, CommonOptions(**common)) as setup:
        trainer, schedule = setup.trainer, setup.schedule
        given = {name: _as_json(value) for name, value in params.items()}
        options = probe.model_dump(mode="json")
        emit(events.Started(options=options, params=given, seed=seed, **setup.describe()))
        out = Reporter(with_labels(emit, probe.labels))
        trials = TrialCache(trainer)
        if cache and (
            key := fingerprint(trainer, [params, command], project or targets.project_of(target))
        ):
            data, scope = on_ranks(data_digest)(trainer), ""
            if data is None and trainer.workload.data_version is None:
                scope = _scope_of_unread_data(cache, key, out, same_data=probe.same_data)
            trials = TrialCache(trainer, cache, digest([key, data]), scope)
        elif cache:
            why = "The project has too many files to tell whether its code changed"
            out.finding("note", "cache_unused", f"{why}. Name its data in .trainprobeignore.")
        example_count = setup.example_count()
        if probe.after_steps:
            baseline_lr = trainer.rates.baseline
            lrs = [baseline_lr * share for share in schedule.first_steps(probe.after_steps)]
            trials = warm_up(trials, out, lrs)
        with on_ranks(StartingPoint)(trainer) as start:
            yield ProbeContext(
                trainer=trainer,
                evaluation=setup.evaluation,
                start=start,
                position=trainer.stream.position,
                batch_size=trainer.batch_size,
                replicas=setup.replicas,
                processes=setup.processes,
                example_count=example_count,
                schedule=schedule,
                cache=trials,
                out=out,
                train_at=setup.train_at,
            )


def _scope_of_unread_data(cache: Cache, key: str, out: Reporter, *, same_data: bool) -> str:
    """Return the scope in which trials are shared: this job's, or on request the last probe's."""
    entry = f"{key}_last-probe_scope"
    last = cache.get(entry, lambda file: file.read().decode())
    if last and same_data:
        return last
    if last not in (None, cache.scope):
        out.finding(
            "note",
            "cache_unused",
            "An earlier probe's trials were not reused, because the data is a stream or is too "
            "large to tell whether it changed. Set `same_data` if it has not.",
        )
    cache.put(entry, lambda file: file.write(cache.scope.encode()))
    return cache.scope


def _as_json(value: object) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return repr(value)
