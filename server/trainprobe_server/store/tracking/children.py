"""A launched job's child runs: one for each `track` block after its first.

Each is a tracked run whose events arrive inside the job's batches.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_common.protocol import ChildBatch
from trainprobe_server.store.models import Attempt, DeletedRun, Run
from trainprobe_server.store.runs import compaction, journal, lifecycle, metrics
from trainprobe_server.store.tracking import segments


def of_job(session: Session, job: Run) -> list[str]:
    return list(session.scalars(select(Attempt.run_id).filter_by(job=job.id).distinct()))


def write(session: Session, job: Run, batch: ChildBatch) -> None:
    """Store a child's batch. A deleted or cancelled child ignores it, so that the job continues."""
    run = session.get(Run, batch.run_id, with_for_update={"of": Run})
    if start := batch.start:
        start = start.model_copy(update={"parent": job.id, "project": start.project or job.project})
        if run is None and not session.get(DeletedRun, batch.run_id):
            run = segments.new_run(session, batch.run_id, job.owner, start)
            lifecycle.add_external(session, run)
        elif run is None or run.id not in of_job(session, job):
            return
        segments.update_metadata(session, run, start, is_latest=True)
        # It sends no heartbeat, and ends with the job's attempt at the latest.
        opened = Attempt(claim_id=start.id, token_hash="", job=job.id, started_at=batch.at)
        opened.lease_expires_at = lifecycle.NEVER
        lifecycle.open_segment(session, run, opened, abandoned=False)
    query = select(Attempt).filter_by(run_id=batch.run_id, claim_id=batch.segment, job=job.id)
    if run is None or (segment := session.scalar(query)) is None or segment.outcome:
        return
    segment.active_at = batch.at
    journal.append(session, run, segment.number, batch.events)
    if batch.end:
        lifecycle.finish(session, run, segment, batch.end)
    else:
        metrics.refresh_if_due(session, run)
        compaction.compact_if_due(session, run)
