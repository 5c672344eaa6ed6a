"""Moving a study on. It is one transaction under the study's lock, so no trial counts twice."""

import time
from collections import Counter

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.failure import Failure
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.tuning import report
from trainprobe.tuning.study import Study
from trainprobe.words import counted
from trainprobe_common.protocol import Outcome
from trainprobe_server.store import compaction, journal, lifecycle, slots, trial_runs, trials
from trainprobe_server.store.models import Attempt, Run
from trainprobe_server.store.queue import Needs

_RUNNING = select(Run).where(Run.kind == "study", Run.state == "running")
_BEHIND = Failure(cause="It was stopped early, as asked: it was behind the median finished trial.")


def running(session: Session) -> list[str]:
    return list(session.scalars(_RUNNING.with_only_columns(Run.id)))


def conduct(session: Session, run_id: str) -> list[str]:
    """Takes in the trials that have ended, and queues more. Gives the runs that it changed."""
    if (run := _take(session, run_id)) is None:
        return []
    study, said, changed = trials.load(session, run), list[events.AnyEvent](), list[str]()
    out, is_stopping = Reporter(said.append), run.cancel_requested or run.owner.disabled
    if is_ending := is_stopping or bool(study.failure):
        changed += (trial.run for trial in study.running if _stop(session, trial.run))
    for trial in study.running:
        if outcome := trial_runs.outcome_of(session, run, study, trial, is_ending=is_ending):
            trial.outcome = outcome
            trials.save(session, run, trial)
            report.tell_of(out, study, trial)
            _stop(session, trial.run, _BEHIND)  # only one that is stopped early still runs
            changed.append(trial.run)
    room = 0 if is_stopping else _room(session, run)
    while len(study.running) < room and (new := study.ask()):
        new.run = trial_runs.enqueue(session, run, new).id
        trials.save(session, run, new)
        changed.append(new.run)
    if changed:
        report.show_progress(out, study, _activity(study))
    ending = None if study.running else _conclude(out, run, study, is_stopping=is_stopping)
    journal.append(session, run, run.attempt, said)
    if ending:
        _finish(session, run, ending)
    compaction.compact_if_due(session, run)
    return [*changed, run.id] if said or changed or ending else []


def fail(session: Session, run_id: str, failure: Failure) -> None:
    if run := _take(session, run_id):
        for child in trials.runs_of(session, run):
            _stop(session, child.id)
        _finish(session, run, Outcome(state="failed", failure=failure))


def _take(session: Session, run_id: str) -> Run | None:
    """Unless another server has it."""
    return session.scalar(_RUNNING.filter_by(id=run_id).with_for_update(skip_locked=True, of=Run))


def _stop(session: Session, run_id: str, why: Failure | None = None) -> bool:
    child = session.get(Run, run_id, with_for_update={"of": Run}, populate_existing=True)
    if child is None or child.cancel_requested:
        return False
    if why and child.state == "running":
        child.failure = lifecycle.within_limits(why)
    lifecycle.cancel(session, child)
    return True


def _room(session: Session, run: Run) -> int:
    """As many trials as could run at once. More would be chosen before results that they need."""
    kind, each = ("command", run.probe["gpus"]) if run.command else ("tune", 1)
    needs = Needs(kind, run.queue, run.device, run.min_gpu_memory, each)
    return max(1, sum(len(group) // each for group in needs.machines(slots.read_all(session))))


def _activity(study: Study) -> str:
    if study.start is None:
        return "Trying the workload"
    counts = Counter(trial.outcome is None for trial in study.trials if trial.role != "start")
    return f"{counted(counts[False], 'trial')} ended, {counts[True]:,} under way"


def _conclude(out: Reporter, run: Run, study: Study, *, is_stopping: bool) -> Outcome:
    if is_stopping:
        report.conclude_early(out, study)
        return Outcome(state="cancelled")
    seconds = max(0, time.time() - (run.started_at or 0))
    failure = study.failure or report.conclude(out, study, seconds)
    return Outcome(state="failed" if failure else "succeeded", failure=failure)


def _finish(session: Session, run: Run, outcome: Outcome) -> None:
    lifecycle.finish(session, run, session.get_one(Attempt, (run.id, run.attempt)), outcome)
