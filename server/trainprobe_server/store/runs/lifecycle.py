"""Every change of a run's state happens here, with the run's row locked.

    queued -> running -> succeeded | failed | cancelled
       ^---------'  its lease ran out, or its worker handed it back

A job's end is final, but a study may be continued.

An external run's state follows from its segments, as `timeline` says. It is
`lost` while the deciding one is silent, and `running` again when that speaks or another begins.

Each change is committed together with the event that announces it.
"""

import time
from typing import cast

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from trainprobe.failure import Failure
from trainprobe.words import counted
from trainprobe_common import limits
from trainprobe_common.offers import SEARCHES
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_common.schemas import ENDED, State, StateChanged
from trainprobe_server.store.accounts import alerts
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Attempt, Json, Run, StudyTrial
from trainprobe_server.store.runs import compaction, journal, metrics
from trainprobe_server.store.series import timeline

#: When the lease of an attempt that sends no heartbeat runs out.
NEVER = 1e11
_NO_REASON = Failure(cause="The job gave no reason.")


def enqueue(session: Session, run: Run) -> None:
    run.state = "queued"
    session.add(run)
    session.flush()
    _enter(session, run, "queued")


def start(session: Session, run: Run, attempt: Attempt) -> None:
    _add(session, run, attempt)
    if run.attempt == 1 or not run.carries_on:
        session.flush()  # the database gives the attempt its time
        run.started_at, run.summary, run.values = attempt.started_at, "", {}
    _enter(session, run, "running")


def begin_study(session: Session, run: Run) -> None:
    """For the first time, or again. Any server may conduct it, so its lease never runs out."""
    run.state, run.cancel_requested = "queued", False
    session.add(run)
    session.flush()
    start(session, run, Attempt(claim_id="", token_hash="", lease_expires_at=NEVER))


def adopt(session: Session, run: Run) -> None:
    """An external run, whose first segment opens in the same transaction."""
    run.external, run.state = True, "running"
    session.add(run)
    session.flush()


def open_segment(session: Session, run: Run, segment: Attempt, *, abandoned: bool) -> None:
    """For the first time, or again. An `abandoned` one's process is known to be dead."""
    if is_new := segment not in session:
        _add(session, run, segment)
    if abandoned and segment.outcome in (None, "lost"):
        segment.outcome, segment.ended_at = "released", segment.last_active
    _settle(session, run, announce=is_new)


def revive(session: Session, run: Run, segment: Attempt) -> None:
    segment.outcome = segment.ended_at = None
    _settle(session, run)


def cancel(session: Session, run: Run) -> None:
    """A running job hears of it in the reply to its next heartbeat. An external run ends now."""
    if run.state in ENDED:
        return
    run.cancel_requested = True
    if run.external:
        run.cancelled_at = time.time()
        for segment in Attempt.of_run(session, run.id):
            if segment.outcome in (None, "lost"):
                segment.outcome, segment.ended_at = "released", segment.last_active
        compaction.compact(session, run)
        _settle(session, run)
    elif run.state == "queued":
        _enter(session, run, "cancelled")


def finish(session: Session, run: Run, attempt: Attempt, outcome: AttemptOutcome) -> None:
    _wind_up(session, run)
    reason = outcome.failure or (_NO_REASON if outcome.state == "failed" else None)
    failure = within_limits(reason) if reason else None
    attempt.outcome = outcome.state
    attempt.ended_at = attempt.active_at or Now()
    if run.external:
        attempt.failure = failure
        _settle(session, run)
    elif outcome.state == "released":
        _retry(session, run, "Its worker handed it back.")
    else:
        is_cancelled = outcome.state == "cancelled"  # perhaps by the server, which then said why
        _enter(session, run, outcome.state, failure or (run.failure if is_cancelled else None))
        run.ended_at = attempt.ended_at


def expire(session: Session, run: Run, attempt: Attempt, max_attempts: int) -> None:
    _wind_up(session, run)
    attempt.outcome, attempt.ended_at = "lost", attempt.active_at or Now()
    if run.external:
        return _settle(session, run)
    lost = select(func.count()).where(Attempt.run_id == run.id, Attempt.outcome == "lost")
    losses = session.scalar(lost) or 0
    if losses < max_attempts or run.cancel_requested:
        if run.is_training and not run.cancel_requested:
            sequel = "Its worker fell silent. The run is queued, to carry on from its stored files."
            alerts.announce(session, run, "lost", "lost its worker", sequel)
        return _retry(session, run, "Its worker fell silent.")
    cause = (
        f"The worker that ran this fell silent, {counted(losses, 'time')}. Look at the "
        "workers' logs: the job may be taking the machine down."
    )
    return _enter(session, run, "failed", within_limits(Failure(cause=cause)))


def within_limits(failure: Failure) -> Json:
    """Cut, never refused: no limit may keep a run from ending."""
    return {
        "cause": failure.cause[: limits.CAUSE_CHARACTERS],
        "traceback": failure.traceback[-limits.TRACEBACK_CHARACTERS :],
    }


def _wind_up(session: Session, run: Run) -> None:
    """An attempt ends, and with it any child run that it left open, and any offer of trials."""
    if run.probe_kind in SEARCHES:
        session.execute(delete(StudyTrial).filter_by(study_id=run.id))
    compaction.compact(session, run)
    metrics.drop_abandoned(session, run)
    still_open = select(Run, Attempt).join(Attempt).filter_by(job=run.id, outcome=None)
    for child, segment in session.execute(still_open.with_for_update(of=Run)).all():
        finish(session, child, segment, AttemptOutcome(state="released"))


def _add(session: Session, run: Run, attempt: Attempt) -> None:
    run.attempt += 1
    attempt.run_id, attempt.number = run.id, run.attempt
    session.add(attempt)


def _settle(session: Session, run: Run, *, announce: bool = False) -> None:
    segments = Attempt.of_run(session, run.id)
    deciding = timeline.deciding(segments)
    states = {None: "running", "released": "lost"}
    state = cast(State, states.get(deciding.outcome, deciding.outcome))
    failure, ended_at = deciding.failure if deciding.outcome else None, deciding.ended_at
    run.started_at = min(segment.started_at for segment in segments)
    run.cancel_requested = deciding.started_at <= (run.cancelled_at or -1)
    if run.cancel_requested:
        state, ended_at = "cancelled", run.cancelled_at
    if announce or (state, failure) != (run.state, run.failure):
        _enter(session, run, state, failure)
    run.ended_at = ended_at if state in ENDED else None


def _retry(session: Session, run: Run, reason: str) -> None:
    is_over = run.cancel_requested or run.is_helper
    _enter(session, run, "cancelled" if is_over else "queued", reason=reason)


def _enter(
    session: Session, run: Run, state: State, failure: Json | None = None, reason: str = ""
) -> None:
    assert run.external or run.state not in ENDED
    is_news = state != run.state
    run.state, run.failure, run.activity = state, failure, ""
    if is_news:
        alerts.announce_state(session, run)
    run.ended_at = Now() if state in ENDED else None
    if state in ("running", "succeeded"):
        run.progress = 1 if state == "succeeded" else None
    reason = failure["cause"] if failure else reason
    change = StateChanged(state=state, attempt=run.attempt, reason=reason)
    journal.append(session, run, run.attempt, [change])
    session.flush()
