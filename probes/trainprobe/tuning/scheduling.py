"""Driving a study, on a server or in this process: collect finished trials, and begin new ones."""

import time
from collections import Counter
from typing import Literal, NamedTuple, Protocol

from trainprobe.failure import Failure
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Outcome, Trial
from trainprobe.words import counted


class Executor(Protocol):
    """Where a study's trials train."""

    def room(self) -> int:
        """How many could run at once. More would be chosen before results that they need."""

    def begin(self, trial: Trial) -> None: ...

    def collect(self, trial: Trial, *, is_ending: bool) -> Outcome | None:
        """`None` while it goes on. If the study `is_ending`, the trial is asked to stop."""


class Ending(NamedTuple):
    state: Literal["succeeded", "failed", "cancelled"]
    failure: Failure | None = None


def advance(
    study: Study, executor: Executor, out: Reporter, began_at: float, *, is_stopping: bool = False
) -> Ending | None:
    """Call it until it gives the study's ending."""
    before, is_ending = study.running, is_stopping or bool(study.failure)
    for trial in before:
        if outcome := executor.collect(trial, is_ending=is_ending):
            trial.outcome = outcome
            report.tell_of(out, study, trial)
    room = 0 if is_stopping else executor.room()
    while len(study.running) < room and (new := study.ask()):
        executor.begin(new)
    if study.running != before:
        report.show_progress(out, study, _activity(study))
    if study.running:
        return None
    if is_stopping:
        report.conclude_early(out, study)
        return Ending("cancelled")
    failure = study.failure or report.conclude(out, study, max(0, time.time() - began_at))
    return Ending("failed" if failure else "succeeded", failure)


def _activity(study: Study) -> str:
    if study.start is None:
        return "Trying the workload"
    counts = Counter(trial.outcome is None for trial in study.trials if trial.role != "start")
    return f"{counted(counts[False], 'trial')} ended, {counts[True]:,} under way"
