"""Runs that report from their owner's own process, a segment for each process."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_common.protocol import Segment, SegmentStart
from trainprobe_server.errors import Conflict
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store import attempts, lifecycle, runs
from trainprobe_server.store.models import Attempt, Run, User


def open_segment(
    session: Session, user: User, start: SegmentStart, settings: ServerSettings
) -> Segment:
    session.get(User, user.id, with_for_update={"key_share": True})  # a retry waits its turn
    if session.scalar(select(Run.id).where(Run.id == start.run_id)) is None:
        run = runs.labelled(start.run_id, user, start, start.run_id)
        run.kind = str(start.probe.get("kind"))[: limits.NAME_CHARACTERS]
        run.probe, run.params, run.seed = start.probe | {"kind": run.kind}, {}, 0
        lifecycle.adopt(session, run)
    run = runs.own(session, start.run_id, user)
    if not run.tracked:
        raise Conflict(f"Run {run.id} is a worker's job, and cannot be resumed. Track a new run.")
    same = select(Attempt).where(Attempt.run_id == run.id, Attempt.claim_id == start.id)
    attempt = session.scalar(same) or Attempt(claim_id=start.id, sequence=0)
    token = attempts.grant(attempt, settings)
    if attempt not in session:
        run.params, run.environment = run.params | start.params, start.environment
        run.recipe = start.recipe or run.recipe
        lifecycle.start(session, run, attempt)
    return Segment(
        attempt=attempt.number,
        token=token,
        heartbeat_seconds=settings.lease_seconds / 6,
        sequence=attempt.sequence,
    )
