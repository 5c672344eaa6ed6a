"""Runs a whole study in this process, one trial after another."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from trainprobe.commands.session import ScriptCache
from trainprobe.errors import WorkloadError
from trainprobe.failure import explain
from trainprobe.options.tune import Tune
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.scheduling import advance
from trainprobe.tuning.study import Study
from trainprobe.tuning.training.job import TrialJob
from trainprobe.tuning.trial import Trial, TrialOutcome

Emit = Callable[[events.AnyEvent], None]


def execute_study(
    target: object, options: Tune, params: dict[str, Any], *, seed: int, emit: Emit, **where: Any
) -> None:
    """Run a study to its end. `where` holds the `device` and the `cache`."""
    began_at, study, out = time.time(), Study(options.budget, seed), Reporter(emit)
    job = partial(TrialJob, target=target, options=options, params=params, seed=seed, **where)
    with closing(ScriptCache()) as kept:
        executor = _InProcessExecutor(partial(job, kept=kept), study, out)
        while (ending := advance(study, executor, out, began_at)) is None:
            pass
    if ending.failure:
        raise WorkloadError(ending.failure.cause)


class _InProcessExecutor:
    """Trains a trial when its outcome is collected."""

    def __init__(self, job: Callable[..., TrialJob], study: Study, out: Reporter) -> None:
        self._job, self._study, self._out = job, study, out
        # An error from the caller's listener stops the study. It is not a failure of the trial.
        self._is_in_listener = False

    def capacity(self) -> int:
        return 1

    def begin(self, trial: Trial) -> None:
        pass

    def collect(self, trial: Trial, *, is_ending: bool) -> TrialOutcome:
        try:
            return self._job(emit=self._on_trial_event, trial=trial, start=self._study.start).run()
        except Exception as error:
            if trial.role == "start" or self._is_in_listener:
                raise
            return TrialOutcome(state="failed", failure=explain(error))

    def _on_trial_event(self, event: events.AnyEvent) -> None:
        """Report a trial's progress as the study's."""
        trial = self._study.trials[-1]
        self._is_in_listener = True  # stays set if the listener raises
        if isinstance(event, events.Progress):
            share = 0 if trial.role == "start" else event.done / event.total / 2**trial.rung
            label = event.label if trial.role == "start" else f"Training {trial.title(None)}"
            report.show_progress(self._out, self._study, label, share)
        elif isinstance(event, events.Reused):
            self._out.emit(event)
        self._is_in_listener = False
