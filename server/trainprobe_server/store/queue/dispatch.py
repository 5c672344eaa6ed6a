"""Giving a slot its next run."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from trainprobe_common.protocol import Assignment, Claim, LaunchedCommand
from trainprobe_common.schemas import Overrides
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Attempt, Run, Slot, Token
from trainprobe_server.store.queue import helpers, queue, slots
from trainprobe_server.store.runs import finished, leases, lifecycle, runs, secrets, trials
from trainprobe_server.store.tracking import children


def claim(
    session: Session, caller: Token, request: Claim, settings: ServerSettings
) -> Assignment | None:
    """Start the slot's next run and return its assignment, or `None` if there is nothing to do."""
    slot = slots.check_in(session, request)
    same = select(Attempt).where(Attempt.claim_id == request.id, Attempt.slot_key == slot.key)
    if attempt := session.scalar(same):  # a retry, because the first response was lost
        run: Run | None = runs.get(session, attempt.run_id, lock=True)
        session.refresh(attempt)
    else:
        attempt = Attempt(claim_id=request.id, slot_key=slot.key)
        run, attempt.other_slot_keys = _next_run(session, slot.key)
        if run is None:
            run, attempt.other_slot_keys = helpers.start_on(session, slot.key)
    if run is None or attempt.outcome is not None:
        return None
    token = leases.grant(attempt, caller, settings)
    if run.state == "queued":
        if not run.is_helper:
            run.owner.served_at = Now()
        lifecycle.start(session, run, attempt)
    study = runs.get(session, run.parent or "") if run.is_trial and not run.command else None
    source = runs.get(session, run.parent or "") if run.is_helper else study or run
    others = (session.get_one(Slot, key) for key in attempt.other_slot_keys)
    return Assignment(
        run_id=run.id,
        attempt=run.attempt,
        token=token,
        heartbeat_seconds=min(settings.heartbeat_seconds, settings.lease_seconds / 4),
        probe=source.probe,
        params=secrets.params_of(source),
        seed=run.seed,
        code=secrets.code_of(source),
        terms=runs.resources_of(run),
        other_slots=[slot.claim["slot"]["name"] for slot in others],
        command=_command(session, run, attempt) if run.command else None,
        trial=trials.assignment_for(session, study, run) if study else None,
        finished_runs=finished.for_search(session, run),
        is_helper=run.is_helper,
    )


def _next_run(session: Session, key: str) -> tuple[Run | None, list[str]]:
    """Lock and return the slot's next run, with the keys of the other slots that it takes.

    Concurrent claims are safe: PostgreSQL locks the rows, and SQLite has one writer at a time.
    """
    order = queue.in_order(session)
    states = slots.read_all(session) if order else []
    claimant = next((slot for slot in states if slot.key == key), None)
    if claimant is None or claimant.unavailable or claimant.is_lent:
        return None, []
    for run_id, needs in order:
        if needs.unmet_by(claimant):
            continue
        others: list[str] = []
        if needs.slots > 1:
            machines = needs.machines(states)
            machine = next((group for group in machines if claimant in group), [])
            others = [slot.key for slot in machine if slot.is_free and slot is not claimant]
            if len(others) < needs.slots - 1:
                if machines and machine is machines[0]:
                    break  # the machine with the most free slots holds them for this run
                continue
        still_queued = select(Run).where(Run.id == run_id, Run.state == "queued")
        if run := session.scalar(still_queued.with_for_update(skip_locked=True, of=Run)):
            return run, others[: needs.slots - 1]
    return None, []


def _command(session: Session, run: Run, attempt: Attempt) -> LaunchedCommand:
    return LaunchedCommand(
        words=run.command or [],
        overrides=Overrides.from_options(run.probe),
        seconds_before=attempt.started_at - (run.started_at or 0),
        children=children.of_job(session, run),
    )
