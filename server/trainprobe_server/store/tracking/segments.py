"""Tracked runs, which the user's processes report. Each process writes one segment."""

import hashlib
import time
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe.redaction import redact
from trainprobe_common import limits
from trainprobe_common.protocol import EventBatch, Segment, SegmentStart
from trainprobe_server.errors import Conflict, Gone, NotYet
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.models import Attempt, DeletedRun, Run, Tag, Token, User
from trainprobe_server.store.runs import findings, leases, lifecycle, params, runs, titles

# Clock offsets are rounded to this, so that a request's latency is not mistaken for clock error,
# and all segments from one machine get the same offset.
_CLOCK_STEP_SECONDS = 20
_GRACE_HEARTBEATS = 3
_UNTRACKED = select(Run.id).where(Run.kind != "tracked")


def open_segment(
    session: Session, caller: Token, start: SegmentStart, settings: ServerSettings
) -> Segment:
    """Open a segment and return its token. The run is created if it does not exist."""
    user, now, requested_id = caller.user, time.time(), start.run_id
    accounts.lock_user(session, user)
    offset = _CLOCK_STEP_SECONDS * round((now - (start.sent_at or now)) / _CLOCK_STEP_SECONDS)
    began = start.began_at + offset if start.began_at else now
    leader = _find_leader(session, user, start, began) if start.rank else None
    if start.resumed and session.scalar(_UNTRACKED.filter_by(id=start.run_id)):
        start = _as_child(start, user)
    run_id = leader.run_id if leader else _current_id(session, start, began)
    if is_new := session.scalar(select(Run.id).where(Run.id == run_id)) is None:
        lifecycle.add_external(session, new_run(session, run_id, user, start))
    run = runs.lock_for_user(session, run_id, user)
    if not run.external:
        raise Conflict(f"Run {run.id} is a worker's job, and cannot be resumed. Track a new run.")

    others = Attempt.of_run(session, run.id)
    segment = next((each for each in others if each.claim_id == start.id), None) or Attempt(
        claim_id=start.id,
        sequence=0,
        started_at=began,
        clock_offset=offset,
        resumed=start.resumed and run.id == requested_id,
        job=None if start.rank else start.job,
        leader=leader and leader.number,
    )
    if offset < segment.clock_offset and not segment.sequence:
        _correct_clock(segment, offset)
    run.created_at = min(run.created_at, segment.started_at)
    token = leases.grant(segment, caller, settings)
    heartbeat_seconds = min(settings.heartbeat_seconds, settings.lease_seconds / 6)
    if segment not in others and not leader:
        update_metadata(
            session, run, start, is_latest=all(each.started_at <= began for each in others)
        )
        for other in others:
            # It has probably died, so shorten its lease. If it is alive, a heartbeat renews that.
            if other.outcome is None and other.last_active < began:
                deadline = other.last_active + _GRACE_HEARTBEATS * heartbeat_seconds
                other.lease_expires_at = min(other.lease_expires_at, deadline)
    lifecycle.open_segment(session, run, segment, abandoned=start.abandoned)
    run.heard_at = None
    if run.kind == "tracked" and (segment.resumed or run.findings):
        findings.refresh(session, run)
    return Segment(
        run_id=run.id,
        attempt=segment.number,
        token=token,
        heartbeat_seconds=heartbeat_seconds,
        sequence=segment.sequence,
        active_at=segment.last_active - segment.clock_offset,
        warning=_warning(start, requested_id, run) if is_new else None,
    )


def note_activity(run: Run, segment: Attempt, at: float | None) -> None:
    """Record that the segment's process was alive at `at`, by that process's clock."""
    at = time.time() if at is None else at + segment.clock_offset
    if run.cancelled_at and segment.started_at <= run.cancelled_at < at:
        raise Gone(f"Run {run.id} was cancelled on the server, and takes no newer points.")
    segment.active_at = max(at, segment.active_at or 0)


def note_batch(run: Run, segment: Attempt, batch: EventBatch) -> None:
    if batch.signal:
        segment.failure = lifecycle.truncate_failure(batch.signal)
    if batch.at is not None:
        note_activity(run, segment, batch.at)


def _correct_clock(segment: Attempt, offset: float) -> None:
    """Fix the offset from a request that a stalled server delayed, making the clock look slow.

    The sender timed out on that request, so it opens the segment again before it sends any batch.
    """
    segment.started_at += offset - segment.clock_offset
    segment.clock_offset, segment.active_at = offset, None


def new_run(session: Session, run_id: str, owner: User, start: SegmentStart) -> Run:
    name = start.name or titles.next_title(session, owner, _command_of(redact(start.environment)))
    run = runs.new_run(run_id, owner, start, name)
    run.probe_kind = str(start.probe.get("kind"))[: limits.NAME_CHARACTERS]
    run.kind = "tracked" if run.probe_kind == "track" else "probe"
    run.probe, run.params, run.seed = redact(start.probe) | {"kind": run.probe_kind}, {}, 0
    return run


def _command_of(environment: dict[str, Any] | None) -> str:
    return str((environment or {}).get("command", ""))


def update_metadata(session: Session, run: Run, start: SegmentStart, *, is_latest: bool) -> None:
    """Apply a segment's labels and params. Only the latest segment overrides existing params."""
    given = redact(start.params)
    is_unnamed = run.name == run.id or titles.is_automatic(run.name, _command_of(run.environment))
    if start.name and is_unnamed:
        run.name = start.name
    if is_latest:
        run.params, run.environment = run.params | given, redact(start.environment)
        run.recipe = start.recipe or run.recipe
    else:
        run.params, run.recipe = given | run.params, run.recipe or start.recipe
    run.project, run.group = run.project or start.project, run.group or start.group
    run.parent = run.parent or start.parent
    added = sorted(set(start.tags) - {tag.name for tag in run.tags})
    run.tags += [Tag(name=name) for name in added[: limits.TAGS_PER_RUN - len(run.tags)]]
    params.index(session, run)


def _as_child(start: SegmentStart, user: User) -> SegmentStart:
    """Redirect a resume of a probe or a job to a child run, which is the same one each time."""
    child = hashlib.sha256(f"{start.run_id} {user.id}".encode()).hexdigest()[:10]
    return start.model_copy(update={"run_id": child, "parent": start.run_id})


def _current_id(session: Session, start: SegmentStart, began: float) -> str:
    """Return the id to record under. A process that resumes a deleted run gets its successor's."""
    run_id = start.run_id
    while deleted := session.get(DeletedRun, run_id):
        if start.began_at is None or began <= deleted.deleted_at:
            raise Gone(f"Run {run_id} has been deleted.")
        run_id = deleted.successor
    return run_id


def _find_leader(session: Session, user: User, start: SegmentStart, began: float) -> Attempt | None:
    """Find rank 0's segment. An earlier job of the same name has ended by `began`."""
    query = (
        select(Attempt)
        .join(Run)
        .where(Run.owner_id == user.id, Attempt.job == start.job, Attempt.job.is_not(None))
        .where(func.coalesce(Attempt.active_at, Attempt.started_at) >= began)
    )
    nearest = query.order_by(func.abs(Attempt.started_at - began)).limit(1)
    if (leader := session.scalar(nearest)) is None and not start.abandoned:
        raise NotYet("Rank 0 of this job has not reported yet.")
    return leader


def _warning(start: SegmentStart, requested_id: str, run: Run) -> str | None:
    if start.run_id != requested_id:
        return (
            f"Run {requested_id} is not a tracked run, "
            f"so this one is recorded as its child, {run.id}."
        )
    if run.id != start.run_id:
        return f"Run {start.run_id} has been deleted, so this one is recorded as {run.id}."
    if start.resumed:
        return (
            f"The server has no run {run.id} to resume, so it begins one of that id. "
            "If the id is right, run `trainprobe sync` on the machine where the run began."
        )
    return None
