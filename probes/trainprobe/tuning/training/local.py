"""A whole study in this process, one trial after another."""

import time
from collections.abc import Callable
from typing import Any

from trainprobe.caching.store import Cache
from trainprobe.errors import WorkloadError
from trainprobe.failure import explain
from trainprobe.options.tune import Tune
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.study import Study
from trainprobe.tuning.training.job import TrialJob
from trainprobe.tuning.trial import Outcome


def execute_study(
    target: object,
    options: Tune,
    params: dict[str, Any],
    *,
    seed: int,
    device: str,
    cache: Cache | None,
    emit: Callable[[events.AnyEvent], None],
) -> None:
    began, study, out = time.perf_counter(), Study(options.budget, seed), Reporter(emit)
    listener = _Listener(out, study)
    while trial := study.ask():
        job = TrialJob(
            target=target,
            options=options,
            params=params,
            seed=seed,
            device=device,
            cache=cache,
            emit=listener.hear,
            trial=trial,
            start=study.start,
        )
        try:
            trial.outcome = job.run()
        except Exception as error:
            if trial.role == "start" or listener.has_raised:
                raise
            trial.outcome = Outcome(state="failed", failure=explain(error))
        report.tell_of(out, study, trial)
    if failure := study.failure or report.conclude(out, study, time.perf_counter() - began):
        raise WorkloadError(failure.cause)


class _Listener:
    """Turns a trial's progress into the study's."""

    def __init__(self, out: Reporter, study: Study) -> None:
        #: Whether the caller has raised, to stop the study. That is no failure of a trial.
        self.has_raised = False
        self._out, self._study = out, study

    def hear(self, event: events.AnyEvent) -> None:
        self.has_raised, trial = True, self._study.trials[-1]
        if isinstance(event, events.Progress):
            share = 0 if trial.role == "start" else event.done / event.total / 2**trial.halvings
            label = event.label if trial.role == "start" else f"Training {trial.title}"
            report.show_progress(self._out, self._study, label, share)
        elif isinstance(event, events.Reused):
            self._out.emit(event)
        self.has_raised = False
