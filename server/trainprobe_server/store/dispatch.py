"""Giving a slot its next run."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_common.protocol import Assignment, Claim
from trainprobe_common.schemas import Code
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store import leases, lifecycle, queue, runs, slots
from trainprobe_server.store.database import Now
from trainprobe_server.store.models import Attempt, Run, Token


def claim(
    session: Session, caller: Token, request: Claim, settings: ServerSettings
) -> Assignment | None:
    slot = slots.check_in(session, request)
    same = select(Attempt).where(Attempt.claim_id == request.id, Attempt.slot_key == slot.key)
    if attempt := session.scalar(same):  # the answer to the first try was lost
        run: Run | None = runs.get(session, attempt.run_id, lock=True)
        session.refresh(attempt)
    else:
        attempt = Attempt(claim_id=request.id, slot_key=slot.key)
        run = None if request.unavailable or slot.mode != "active" else _next_run(session, request)
    if run is None or attempt.outcome is not None:
        return None
    token = leases.grant(attempt, caller, settings)
    if run.state == "queued":
        run.owner.served_at = Now()
        lifecycle.start(session, run, attempt)
    return Assignment(
        run_id=run.id,
        attempt=run.attempt,
        token=token,
        heartbeat_seconds=min(settings.heartbeat_seconds, settings.lease_seconds / 4),
        probe=run.probe,
        params=run.params,
        seed=run.seed,
        code=Code.model_validate(run.code),
        terms=runs.terms_of(run),
    )


def _next_run(session: Session, request: Claim) -> Run | None:
    """Safe on PostgreSQL by the row lock, and on SQLite because writers begin immediately."""
    for run_id, needs in queue.in_order(session):
        if needs.unmet_by(request) is None:
            still_queued = select(Run).where(Run.id == run_id, Run.state == "queued")
            if run := session.scalar(still_queued.with_for_update(skip_locked=True, of=Run)):
                return run
    return None
