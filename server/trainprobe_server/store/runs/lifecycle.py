"""Every change of a run's state happens here, with the run's row locked.

    queued -> running -> succeeded | failed | cancelled
       ^---------'  its lease expired, or its worker released it

A job's end is final, but a study may be continued.

An external run has the state of one of its segments: see `timeline.deciding_segment`. It is `lost`
while that segment is silent, and returns to `running` when it sends data or another one starts.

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

#: The expiry time of a lease that never expires.
NEVER = 1e11
_NO_REASON = Failure(cause="The job gave no reason.")


def enqueue(session: Session, run: Run) -> None:
    run.state = "queued"
    session.add(run)
    session.flush()
    _set_state(session, run, "queued")


def start(session: Session, run: Run, attempt: Attempt) -> None:
    _add_attempt(session, run, attempt)
    if run.attempt == 1 or not run.accumulates_attempts:
        session.flush()  # the database sets `attempt.started_at`
        run.started_at, run.summary, run.values = attempt.started_at, "", {}
    _set_state(session, run, "running")


def begin_study(session: Session, run: Run) -> None:
    """Start or continue a study. Any server can schedule it, so its lease never expires."""
    run.state, run.cancel_requested = "queued", False
    session.add(run)
    session.flush()
    start(session, run, Attempt(claim_id="", token_hash="", lease_expires_at=NEVER))


def add_external(session: Session, run: Run) -> None:
    """Add an external run. The caller opens its first segment in the same transaction."""
    run.external, run.state = True, "running"
    session.add(run)
    session.flush()


def open_segment(session: Session, run: Run, segment: Attempt, *, abandoned: bool) -> None:
    """Open a new segment, or reopen one. `abandoned` means that its process is known to be dead."""
    if is_new := segment not in session:
        _add_attempt(session, run, segment)
    if abandoned and segment.outcome in (None, "lost"):
        segment.outcome, segment.ended_at = "released", segment.last_active
    _update_from_segments(session, run, announce=is_new)


def revive(session: Session, run: Run, segment: Attempt) -> None:
    """Return a segment to `running`, because it has sent data again."""
    segment.outcome = segment.ended_at = None
    _update_from_segments(session, run)


def cancel(session: Session, run: Run) -> None:
    """Cancel a run. A running job stops after its next heartbeat, and any other run ends now."""
    if run.state in ENDED:
        return
    run.cancel_requested = True
    if run.external:
        run.cancelled_at = time.time()
        for segment in Attempt.of_run(session, run.id):
            if segment.outcome in (None, "lost"):
                segment.outcome, segment.ended_at = "released", segment.last_active
        compaction.compact(session, run)
        _update_from_segments(session, run)
    elif run.state == "queued":
        _set_state(session, run, "cancelled")


def finish(session: Session, run: Run, attempt: Attempt, outcome: AttemptOutcome) -> None:
    """End an attempt with the outcome that it reported."""
    _clean_up_attempt(session, run)
    reason = outcome.failure or (_NO_REASON if outcome.state == "failed" else None)
    failure = truncate_failure(reason) if reason else None
    attempt.outcome = outcome.state
    attempt.ended_at = attempt.active_at or Now()
    if run.external:
        attempt.failure = failure
        _update_from_segments(session, run)
    elif outcome.state == "released":
        _requeue(session, run, "Its worker handed it back.")
    else:
        is_cancelled = outcome.state == "cancelled"  # if the server cancelled it, keep the reason
        _set_state(session, run, outcome.state, failure or (run.failure if is_cancelled else None))
        run.ended_at = attempt.ended_at


def expire(session: Session, run: Run, attempt: Attempt, max_attempts: int) -> None:
    """End an attempt whose lease has expired. A job is queued again, up to `max_attempts` times."""
    _clean_up_attempt(session, run)
    attempt.outcome, attempt.ended_at = "lost", attempt.active_at or Now()
    if run.external:
        return _update_from_segments(session, run)
    lost = select(func.count()).where(Attempt.run_id == run.id, Attempt.outcome == "lost")
    lost_count = session.scalar(lost) or 0
    if lost_count < max_attempts or run.cancel_requested:
        if run.is_training and not run.cancel_requested:
            message = "Its worker fell silent. The run is queued, to resume from its stored files."
            alerts.announce(session, run, "lost", "lost its worker", message)
        return _requeue(session, run, "Its worker fell silent.")
    cause = (
        f"The worker that ran this fell silent, {counted(lost_count, 'time')}. Look at the "
        "workers' logs: the job may be taking the machine down."
    )
    return _set_state(session, run, "failed", truncate_failure(Failure(cause=cause)))


def truncate_failure(failure: Failure) -> Json:
    """Truncate a failure to the size limits. Refusing it would keep the run from ending."""
    return {
        "cause": failure.cause[: limits.CAUSE_CHARACTERS],
        "traceback": failure.traceback[-limits.TRACEBACK_CHARACTERS :],
    }


def _clean_up_attempt(session: Session, run: Run) -> None:
    """Drop an ending attempt's offered trials, compact its points, and end its child runs."""
    if run.probe_kind in SEARCHES:
        session.execute(delete(StudyTrial).filter_by(study_id=run.id))
    compaction.compact(session, run)
    metrics.drop_abandoned(session, run)
    still_open = select(Run, Attempt).join(Attempt).filter_by(job=run.id, outcome=None)
    for child, segment in session.execute(still_open.with_for_update(of=Run)).all():
        finish(session, child, segment, AttemptOutcome(state="released"))


def _add_attempt(session: Session, run: Run, attempt: Attempt) -> None:
    run.attempt += 1
    attempt.run_id, attempt.number = run.id, run.attempt
    session.add(attempt)


def _update_from_segments(session: Session, run: Run, *, announce: bool = False) -> None:
    """Set an external run's state and times from its segments."""
    segments = Attempt.of_run(session, run.id)
    deciding = timeline.deciding_segment(segments)
    states = {None: "running", "released": "lost"}
    state = cast(State, states.get(deciding.outcome, deciding.outcome))
    failure, ended_at = deciding.failure if deciding.outcome else None, deciding.ended_at
    run.started_at = min(segment.started_at for segment in segments)
    run.cancel_requested = deciding.started_at <= (run.cancelled_at or -1)
    if run.cancel_requested:
        state, ended_at = "cancelled", run.cancelled_at
    if announce or (state, failure) != (run.state, run.failure):
        _set_state(session, run, state, failure)
    run.ended_at = ended_at if state in ENDED else None


def _requeue(session: Session, run: Run, reason: str) -> None:
    is_over = run.cancel_requested or run.is_helper
    _set_state(session, run, "cancelled" if is_over else "queued", reason=reason)


def _set_state(
    session: Session, run: Run, state: State, failure: Json | None = None, reason: str = ""
) -> None:
    """Change the run's state, and record the event and any alert for the change."""
    assert run.external or run.state not in ENDED
    has_changed = state != run.state
    run.state, run.failure, run.activity = state, failure, ""
    if has_changed:
        alerts.announce_state(session, run)
    run.ended_at = Now() if state in ENDED else None
    if state in ("running", "succeeded"):
        run.progress = 1 if state == "succeeded" else None
    reason = failure["cause"] if failure else reason
    change = StateChanged(state=state, attempt=run.attempt, reason=reason)
    journal.append(session, run, run.attempt, [change])
    session.flush()
