"""Scheduling a study's trials on the workers.

Each call is one transaction with the study's row locked, so no trial is counted twice.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import trial as tuning
from trainprobe.tuning.scheduling import advance
from trainprobe.tuning.study import Study
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_server.store.models import Attempt, Run
from trainprobe_server.store.queue import slots
from trainprobe_server.store.queue.queue import Needs
from trainprobe_server.store.runs import compaction, journal, lifecycle, trials
from trainprobe_server.store.studies import trial_runs

_RUNNING = select(Run).where(Run.kind == "study", Run.state == "running")
_STOPPED_EARLY = Failure(
    cause="It was stopped early, as asked: it was behind the median finished trial."
)


def running(session: Session) -> list[str]:
    return list(session.scalars(_RUNNING.with_only_columns(Run.id)))


def advance_study(session: Session, run_id: str) -> list[str]:
    """Collect finished trials and queue new ones. Return the ids of the runs that changed."""
    if (run := _try_lock(session, run_id)) is None:
        return []
    study, emitted = trials.load(session, run), list[events.AnyEvent]()
    workers, out = _WorkerExecutor(session, run, study), Reporter(emitted.append)
    is_stopping = run.cancel_requested or run.owner.disabled
    ending = advance(study, workers, out, run.started_at or 0, is_stopping=is_stopping)
    for trial in workers.changed:
        trials.save(session, run, trial)
    journal.append(session, run, run.attempt, emitted)
    if ending:
        _finish(session, run, AttemptOutcome(state=ending.state, failure=ending.failure))
    compaction.compact_if_due(session, run)
    changed = [trial.run for trial in workers.changed]
    return [*changed, run.id] if emitted or changed or ending else []


class _WorkerExecutor:
    """The executor that `advance` uses on the server. It runs each trial as a job."""

    def __init__(self, session: Session, run: Run, study: Study) -> None:
        self._session, self._run, self._study = session, run, study
        self.changed: list[tuning.Trial] = []

    def capacity(self) -> int:
        run = self._run
        kind, gpus = "command" if run.command and self._study.start else "tune", run.gpus
        needs = Needs(kind, run.queue, run.device, run.min_gpu_memory, gpus)
        machines = needs.machines(slots.read_all(self._session))
        return max(1, sum(len(group) // gpus for group in machines))

    def begin(self, trial: tuning.Trial) -> None:
        trial.run = trial_runs.enqueue(self._session, self._run, trial, self._study.start).id
        self.changed.append(trial)

    def collect(self, trial: tuning.Trial, *, is_ending: bool) -> tuning.TrialOutcome | None:
        session = self._session
        if is_ending:
            _stop(session, trial.run)
        outcome = trial_runs.outcome_of(session, self._run, self._study, trial, is_ending=is_ending)
        if outcome:
            # It is still running only if it is being stopped early.
            _stop(session, trial.run, _STOPPED_EARLY)
            self.changed.append(trial)
        return outcome


def fail(session: Session, run_id: str, failure: Failure) -> None:
    if run := _try_lock(session, run_id):
        for child in trials.runs_of(session, run):
            _stop(session, child.id)
        _finish(session, run, AttemptOutcome(state="failed", failure=failure))


def _try_lock(session: Session, run_id: str) -> Run | None:
    """Lock and return the study, unless it has ended or another server has locked it."""
    return session.scalar(_RUNNING.filter_by(id=run_id).with_for_update(skip_locked=True, of=Run))


def _stop(session: Session, run_id: str, reason: Failure | None = None) -> None:
    child = session.get(Run, run_id, with_for_update={"of": Run}, populate_existing=True)
    if child and not child.cancel_requested:
        if reason and child.state == "running":
            child.failure = lifecycle.truncate_failure(reason)
        lifecycle.cancel(session, child)


def _finish(session: Session, run: Run, outcome: AttemptOutcome) -> None:
    lifecycle.finish(session, run, session.get_one(Attempt, (run.id, run.attempt)), outcome)
