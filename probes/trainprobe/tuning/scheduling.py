"""Drives a study, on a server or in this process: collects finished trials and starts new ones."""

import time
from typing import Literal, NamedTuple, Protocol

from trainprobe.failure import Failure
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Trial, TrialOutcome
from trainprobe.words import counted


class Executor(Protocol):
    """Runs a study's trials, on workers or in this process."""

    def capacity(self) -> int:
        """Return how many trials can run at once. Queueing more would choose them too early."""

    def begin(self, trial: Trial) -> None: ...

    def collect(self, trial: Trial, *, is_ending: bool) -> TrialOutcome | None:
        """Return the outcome, or `None` while it runs. With `is_ending`, also ask it to stop."""


class StudyEnd(NamedTuple):
    state: Literal["succeeded", "failed", "cancelled"]
    failure: Failure | None = None


def advance(
    study: Study, executor: Executor, out: Reporter, began_at: float, *, is_stopping: bool = False
) -> StudyEnd | None:
    """Collect finished trials and start new ones. Return `None` until the study has ended."""
    was_running = study.running
    is_ending = is_stopping or bool(study.failure)
    for trial in was_running:
        if outcome := executor.collect(trial, is_ending=is_ending):
            trial.outcome = outcome
            report.emit_trial(out, study, trial)
    room = 0 if is_stopping else executor.capacity()
    while len(study.running) < room and (new := study.ask()):
        executor.begin(new)
    if study.running != was_running:
        report.show_progress(out, study, _activity(study))
    if study.running:
        return None
    if is_stopping:
        report.conclude_cancelled(out, study)
        return StudyEnd("cancelled")
    failure = study.failure or report.conclude(out, study, max(0, time.time() - began_at))
    return StudyEnd("failed" if failure else "succeeded", failure)


def _activity(study: Study) -> str:
    if study.start is None:
        return "Inspecting the workload"
    running = len(study.running)
    finished = sum(trial.outcome is not None for trial in study.trials if trial.role != "start")
    return f"{counted(finished, 'trial')} finished, {running:,} running"
