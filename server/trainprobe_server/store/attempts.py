"""What a running attempt writes, and what happens when it stops writing."""

from sqlalchemy import bindparam, select, update
from sqlalchemy.orm import Session, lazyload

from trainprobe_common import limits
from trainprobe_common.protocol import EventBatch, Receipt
from trainprobe_common.schemas import Console
from trainprobe_server.errors import Conflict, TooLarge, Unauthenticated
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store import accounts, journal, lifecycle
from trainprobe_server.store.database import Now
from trainprobe_server.store.models import Attempt, Run, Slot

# Built once, since every write runs them.
_RUN = select(Run).options(lazyload(Run.owner)).filter_by(id=bindparam("run")).with_for_update()
_ATTEMPT = select(Attempt).filter_by(run_id=bindparam("run"), number=bindparam("number"))


def grant(attempt: Attempt, settings: ServerSettings) -> str:
    """A lease, and a new token: of an earlier one only the hash was kept."""
    secret = accounts.new_secret()
    attempt.token_hash = accounts.hash_of(secret)
    attempt.lease_expires_at = Now() + settings.lease_seconds
    return secret


def authenticate(session: Session, secret: str, run_id: str, number: int) -> tuple[Run, Attempt]:
    """The attempt that this token belongs to, with its run's row locked."""
    if run_id.isalnum():
        run = session.scalar(_RUN, {"run": run_id})
        attempt = session.scalar(_ATTEMPT, {"run": run_id, "number": number})
        if run and attempt and attempt.token_hash == accounts.hash_of(secret):
            return run, attempt
    raise Unauthenticated("This route takes only the token that came with this attempt.")


def heartbeat(session: Session, run: Run, attempt: Attempt, settings: ServerSettings) -> Receipt:
    if run.tracked and attempt.outcome == "lost":
        lifecycle.revive(session, run, attempt)
    slot = session.get(Slot, attempt.slot_key) if attempt.slot_key else None
    if attempt.outcome is not None:
        raise Conflict(f"Attempt {attempt.number} is over ({attempt.outcome}). Stop its job.")
    attempt.lease_expires_at = Now() + settings.lease_seconds
    return Receipt(cancel=run.cancel_requested, release=bool(slot and slot.mode == "paused"))


def write(
    session: Session, run: Run, attempt: Attempt, batch: EventBatch, settings: ServerSettings
) -> Receipt:
    if batch.sequence <= attempt.sequence:
        return Receipt(cancel=run.cancel_requested)
    receipt = heartbeat(session, run, attempt, settings)
    if (first := batch.sequence - batch.spans + 1) != attempt.sequence + 1:
        raise Conflict(f"Batch {first} is out of turn: send {attempt.sequence + 1} next.")
    attempt.sequence = batch.sequence
    attempt.console_characters += sum(len(e.text) for e in batch.events if isinstance(e, Console))
    if attempt.console_characters > limits.CONSOLE_CHARACTERS:
        raise TooLarge(f"An attempt may print {limits.CONSOLE_CHARACTERS:,} characters.")
    with session.no_autoflush:
        journal.append(session, run, attempt.number, batch.events)
    if batch.end:
        lifecycle.finish(session, run, attempt, batch.end)
    return receipt


def extend_leases(session: Session, settings: ServerSettings) -> None:
    """After a gap in which no heartbeat could be heard, silence proves nothing."""
    running = update(Attempt).where(Attempt.outcome.is_(None))
    session.connection().execute(running.values(lease_expires_at=Now() + settings.lease_seconds))


def expire_leases(session: Session, settings: ServerSettings) -> list[str]:
    """Give the ids of the runs that lost their attempt."""
    overdue = select(Attempt).where(Attempt.outcome.is_(None), Attempt.lease_expires_at < Now())
    candidates = select(Run).where(Run.id.in_(overdue.with_only_columns(Attempt.run_id)))
    expired = []
    for run in session.scalars(candidates.with_for_update(skip_locked=True, of=Run)).all():
        # A heartbeat may have come before the lock did.
        for attempt in session.scalars(overdue.where(Attempt.run_id == run.id)).all():
            lifecycle.expire(session, run, attempt, settings.max_attempts)
            expired.append(run.id)
    return expired
