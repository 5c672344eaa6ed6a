"""Deciding which slot gets which run."""

from sqlalchemy import exists, select, update
from sqlalchemy.orm import Session

from trainprobe_client.protocol import Assignment, Claim
from trainprobe_client.schemas import Code
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store import accounts, lifecycle
from trainprobe_server.store.database import Now
from trainprobe_server.store.models import Attempt, Run, Slot
from trainprobe_worker.broker import slot_key


def claim(session: Session, request: Claim, settings: ServerSettings) -> Assignment | None:
    slot = _check_in(session, request)
    secret = accounts.new_secret()
    lease = {
        "token_hash": accounts.hash_of(secret),
        "lease_expires_at": Now() + settings.lease_seconds,
    }
    if earlier := session.scalar(select(Attempt).where(Attempt.claim_id == request.id)):
        # The answer was lost, and with it the token, of which only the hash was kept.
        run = session.get_one(Run, earlier.run_id, with_for_update={"of": Run})
        session.refresh(earlier)
        if earlier.outcome is not None:
            return None
        for name, value in lease.items():
            setattr(earlier, name, value)
    elif run := _next_run(session, request):  # type: ignore[assignment]
        lifecycle.start(session, run, Attempt(claim_id=request.id, slot_key=slot.key, **lease))
    else:
        return None
    return Assignment(
        run_id=run.id,
        attempt=run.attempt,
        token=secret,
        heartbeat_seconds=min(settings.heartbeat_seconds, settings.lease_seconds / 4),
        probe=run.probe,
        params=run.params,
        seed=run.seed,
        code=Code.model_validate(run.code),
        time_limit=run.time_limit,
        cache=run.cache,
    )


def slots_to_ring(session: Session, settings: ServerSettings) -> list[str]:
    """The idle slots that have not been rung since they last looked, if any run waits."""
    if not session.scalar(select(exists().where(Run.state == "queued"))):
        return []
    busy = exists().where(Attempt.slot_key == Slot.key, Attempt.outcome.is_(None))
    idle = update(Slot).where(~Slot.rung, ~busy, Slot.seen_at > Now() - 20 * settings.lease_seconds)
    return list(session.connection().scalars(idle.values(rung=True).returning(Slot.key)))


def _check_in(session: Session, request: Claim) -> Slot:
    key = slot_key(request.slot)
    slot = session.get(Slot, key, with_for_update={"key_share": True}) or Slot(key=key)
    slot.worker, slot.name, slot.device = (
        request.slot.worker,
        request.slot.name,
        request.slot.device,
    )
    slot.version, slot.seen_at, slot.rung = request.version, Now(), False
    session.add(slot)
    session.flush()
    return slot


def _next_run(session: Session, request: Claim) -> Run | None:
    """Safe on PostgreSQL by the row lock, and on SQLite because writers begin immediately."""
    waiting = select(Run).where(Run.state == "queued", Run.kind.in_(request.probes))
    oldest = waiting.order_by(Run.created_at).limit(1)
    return session.scalar(oldest.with_for_update(skip_locked=True, of=Run))
