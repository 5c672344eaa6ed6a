"""Every change of a run's state happens here, with the run's row locked.

    queued -> running -> succeeded | failed | cancelled
       ^---------'  its lease ran out, or its worker handed it back

A job's end is final. A tracked run has the state of its latest segment: it is `lost` while that
is silent, and `running` again when it speaks or another begins.

Each change is committed together with the event that announces it.
"""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe.failure import Failure
from trainprobe.words import counted
from trainprobe_common import limits
from trainprobe_common.protocol import Outcome
from trainprobe_common.schemas import ENDED, State, StateChanged
from trainprobe_server.errors import Conflict
from trainprobe_server.store import journal
from trainprobe_server.store.database import Now
from trainprobe_server.store.models import Attempt, Run


def enqueue(session: Session, run: Run) -> None:
    run.state = "queued"
    session.add(run)
    session.flush()
    _enter(session, run, "queued")


def adopt(session: Session, run: Run) -> None:
    """A tracked run, whose first segment starts in the same transaction."""
    run.tracked, run.state = True, "running"
    session.add(run)
    session.flush()


def revive(session: Session, run: Run, attempt: Attempt) -> None:
    attempt.outcome = attempt.ended_at = None
    if attempt.number == run.attempt:
        _enter(session, run, "running")


def start(session: Session, run: Run, attempt: Attempt) -> None:
    run.attempt += 1
    attempt.run_id, attempt.number = run.id, run.attempt
    session.add(attempt)
    if not run.tracked or run.attempt == 1:
        run.started_at, run.progress, run.summary, run.values = Now(), None, "", {}
    _enter(session, run, "running")


def cancel(session: Session, run: Run) -> None:
    """A running job hears of it in the reply to its next heartbeat."""
    if run.state in ENDED:
        return
    if run.tracked:
        raise Conflict("A tracked run runs in its owner's own process. Stop it there.")
    run.cancel_requested = True
    if run.state == "queued":
        _enter(session, run, "cancelled")


def finish(session: Session, run: Run, attempt: Attempt, outcome: Outcome) -> None:
    attempt.outcome, attempt.ended_at = outcome.state, Now()
    if attempt.number < run.attempt:  # an older segment, ending late
        return
    if outcome.state == "released" and run.tracked:
        _enter(session, run, "lost")
    elif outcome.state == "released":
        _retry(session, run, "Its worker handed it back.")
    elif outcome.state == "failed":
        _fail(session, run, outcome.failure or Failure(cause="The job gave no reason."))
    else:
        _enter(session, run, outcome.state)


def expire(session: Session, run: Run, attempt: Attempt, max_attempts: int) -> None:
    attempt.outcome, attempt.ended_at = "lost", Now()
    if run.tracked:
        if attempt.number == run.attempt:
            _enter(session, run, "lost")
        return
    lost = select(func.count()).where(Attempt.run_id == run.id, Attempt.outcome == "lost")
    losses = session.scalar(lost) or 0
    if losses < max_attempts or run.cancel_requested:
        _retry(session, run, "Its worker fell silent.")
    else:
        cause = (
            f"The worker that ran this fell silent, {counted(losses, 'time')}. Look at the "
            "workers' logs: the job may be taking the machine down."
        )
        _fail(session, run, Failure(cause=cause))


def _retry(session: Session, run: Run, reason: str) -> None:
    _enter(session, run, "cancelled" if run.cancel_requested else "queued", reason)


def _fail(session: Session, run: Run, failure: Failure) -> None:
    # Cut, never refused: no limit may keep a run from ending.
    cause = failure.cause[: limits.CAUSE_CHARACTERS]
    run.failure = {"cause": cause, "traceback": failure.traceback[-limits.TRACEBACK_CHARACTERS :]}
    _enter(session, run, "failed", cause)


def _enter(session: Session, run: Run, state: State, reason: str = "") -> None:
    assert run.tracked or run.state not in ENDED
    run.state, run.activity = state, ""
    run.ended_at = Now() if state in ENDED else None
    if state == "running":
        run.failure = run.progress = None
    if state == "succeeded":
        run.progress = 1
    change = StateChanged(state=state, attempt=run.attempt, reason=reason)
    journal.append(session, run, run.attempt, [change])
    session.flush()
