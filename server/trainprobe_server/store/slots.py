"""The slots that workers have announced."""

from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from trainprobe_common.broker import slot_key
from trainprobe_common.protocol import Claim
from trainprobe_server.store.database import Now
from trainprobe_server.store.models import Attempt, Slot

_FORGOTTEN_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class SlotState:
    key: str
    claim: Claim
    mode: str
    notified: bool
    online: bool
    run_id: str | None

    @property
    def unavailable(self) -> str | None:
        """Why it takes no new run, in words that follow "It is"."""
        if not self.online:
            return "offline"
        return self.claim.unavailable if self.mode == "active" else self.mode


def check_in(session: Session, claim: Claim) -> Slot:
    key = slot_key(claim.slot)
    slot = session.get(Slot, key, with_for_update={"key_share": True}) or Slot(key=key)
    slot.claim, slot.notified = claim.model_dump(mode="json"), False
    keep_online(slot)
    session.add(slot)
    session.flush()
    return slot


def keep_online(slot: Slot) -> None:
    """Until its next claim is well overdue."""
    slot.expires_at = Now() + 3 * slot.claim["look_seconds"] + 5


def read_all(session: Session) -> list[SlotState]:
    live = select(Attempt.slot_key, Attempt.run_id).where(Attempt.outcome.is_(None))
    busy = dict(session.execute(live).all())
    known = select(Slot, Now() - Slot.expires_at)
    states = [
        SlotState(
            slot.key,
            Claim.model_validate(slot.claim),
            slot.mode,
            slot.notified,
            overdue < 0 or slot.key in busy,
            busy.get(slot.key),
        )
        for slot, overdue in session.execute(known)
        if overdue < _FORGOTTEN_SECONDS or slot.key in busy
    ]
    return sorted(states, key=lambda state: (state.claim.slot.worker, state.claim.slot.name))


def mark_notified(session: Session) -> list[str]:
    """The free slots that have not been notified since they last looked."""
    keys = [s.key for s in read_all(session) if not (s.notified or s.run_id or s.unavailable)]
    for key in keys:
        session.connection().execute(update(Slot).where(Slot.key == key).values(notified=True))
    return keys
