"""Importing runs. Points are committed with their bookmark, so none is imported twice."""

import time

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe.redaction import redact
from trainprobe_common.imports import ImportBatch
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_server.errors import Conflict, Gone
from trainprobe_server.store.accounts import accounts, alerts
from trainprobe_server.store.models import Attempt, DeletedRun, Json, Run, Tag, User
from trainprobe_server.store.runs import compaction, journal, leases, lifecycle, params, runs
from trainprobe_server.store.tracking import mlflow_tags


def bookmarks(session: Session, run_id: str) -> dict[str, Json]:
    if session.get(DeletedRun, run_id):
        raise Gone("It was deleted on the server. To bring it back, import with --deleted.")
    found = {each.claim_id: each.bookmark for each in Attempt.of_run(session, run_id)}
    imported = {part: bookmark for part, bookmark in found.items() if bookmark is not None}
    if not imported and session.scalar(select(Run.id).where(Run.id == run_id)):
        raise Conflict(f"The server has a run {run_id} that was not imported.")
    return imported


def write(session: Session, user: User, run_id: str, batch: ImportBatch) -> None:
    alerts.mute(session)  # past events need no alerts
    accounts.lock_user(session, user)
    if not bookmarks(session, run_id):
        lifecycle.add_external(session, _new_run(run_id, user, batch))
    run = runs.lock_for_user(session, run_id, user)
    of_part = select(Attempt).filter_by(run_id=run.id, claim_id=batch.part)
    segment = session.scalar(of_part.execution_options(populate_existing=True))
    bookmark = segment.bookmark if segment else {}
    if segment and bookmark == batch.after:
        return
    if bookmark != batch.before:
        raise Conflict("Another import of it is under way. Import again when that has ended.")
    _update_metadata(session, run, batch)
    if segment is None:
        segment = Attempt(claim_id=batch.part, token_hash="", started_at=batch.began_at)
        segment.lease_expires_at = time.time()
        lifecycle.open_segment(session, run, segment, abandoned=False)
    segment.bookmark, segment.started_at = batch.after, min(segment.started_at, batch.began_at)
    segment.purge_step = batch.purge_step
    run.created_at = min(run.created_at, batch.began_at)
    leases.note_activity(run, segment, max(segment.started_at, batch.active_at))
    journal.append(session, run, segment.number, [batch.metrics] if batch.metrics else [])
    journal.append(session, run, segment.number, batch.histograms)
    if batch.state != "running":
        lifecycle.finish(
            session, run, segment, AttemptOutcome(state=batch.state, failure=batch.failure)
        )
    elif segment.lease_expires_at < time.time():
        lifecycle.finish(session, run, segment, AttemptOutcome(state="released"))
    else:
        compaction.compact(session, run)
        lifecycle.revive(session, run, segment)


def _new_run(run_id: str, user: User, batch: ImportBatch) -> Run:
    labels, run = batch.labels, runs.new_tracked_run(run_id, user, created_at=batch.began_at)
    run.name, run.project = labels.name or run_id, labels.project
    run.group, run.parent, run.note = labels.group, labels.parent, batch.note
    run.tags = [Tag(name=name) for name in set(labels.tags)]
    return run


def _update_metadata(session: Session, run: Run, batch: ImportBatch) -> None:
    run.environment = run.environment | redact(batch.environment)
    mlflow_tags.put(run, batch.mlflow_tags)
    if batch.params:
        run.params = run.params | redact(batch.params)
        params.check_size(run.params, "params")
        params.index(session, run)
