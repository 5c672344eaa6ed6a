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
    slot = slots.check_in(session, request)
    same = select(Attempt).where(Attempt.claim_id == request.id, Attempt.slot_key == slot.key)
    if attempt := session.scalar(same):  # the answer to the first try was lost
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
        terms=runs.terms_of(run),
        other_slots=[slot.claim["slot"]["name"] for slot in others],
        command=_command(session, run, attempt) if run.command else None,
        trial=trials.assignment_for(session, study, run) if study else None,
        finished_runs=finished.for_search(session, run),
        is_helper=run.is_helper,
    )


def _next_run(session: Session, key: str) -> tuple[Run | None, list[str]]:
    """With the other slots that it takes. Safe on PostgreSQL by the row locks, and on SQLite
    because writers begin immediately."""
    order = queue.in_order(session)
    states = slots.read_all(session) if order else []
    own = next((slot for slot in states if slot.key == key), None)
    if own is None or own.unavailable or own.is_lent:
        return None, []
    for run_id, needs in order:
        if needs.unmet_by(own):
            continue
        others: list[str] = []
        if needs.slots > 1:
            machines = needs.machines(states)
            machine = next((group for group in machines if own in group), [])
            others = [slot.key for slot in machine if slot.is_free and slot is not own]
            if len(others) < needs.slots - 1:
                if machines and machine is machines[0]:
                    break  # the machine that is nearest to having room keeps its slots free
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
