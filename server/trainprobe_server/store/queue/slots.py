"""The workers' slots. A slot registers itself each time that it claims a run."""

from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from trainprobe_common.broker import slot_key
from trainprobe_common.protocol import Claim
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Attempt, Slot

_FORGET_AFTER_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class SlotState:
    key: str
    claim: Claim
    mode: str
    probes_only: bool
    notified: bool
    online: bool
    run_id: str | None
    #: Whether that run belongs to another slot of the machine, and uses this one's device too.
    is_lent: bool

    @property
    def is_free(self) -> bool:
        return not (self.run_id or self.unavailable)

    @property
    def unavailable(self) -> str | None:
        """Why it takes no new run, in words that follow "It is"."""
        if not self.online:
            return "offline"
        return self.claim.unavailable if self.mode == "active" else self.mode


def check_in(session: Session, claim: Claim) -> Slot:
    """Register the slot, and lock all the slots of its machine, since a run may take several.

    They are locked in a fixed order, to avoid deadlocks.
    """
    key = slot_key(claim.slot)
    same_machine = select(Slot.key).where(
        Slot.claim[("slot", "worker")].as_string() == claim.slot.worker
    )
    session.execute(same_machine.order_by(Slot.key).with_for_update(key_share=True)).all()
    slot = session.get(Slot, key) or Slot(key=key)
    slot.claim, slot.notified = claim.model_dump(mode="json"), False
    keep_online(slot)
    session.add(slot)
    session.flush()
    return slot


def keep_online(slot: Slot) -> None:
    """Count the slot as online until its next claim is well overdue."""
    slot.expires_at = Now() + 3 * slot.claim["look_seconds"] + 5


def read_all(session: Session) -> list[SlotState]:
    held = select(Attempt.run_id, Attempt.slot_key, Attempt.other_slot_keys)
    live = session.execute(
        held.where(Attempt.outcome.is_(None), Attempt.slot_key.is_not(None))
    ).all()
    lent = {key: run_id for run_id, _, others in live for key in others}
    busy = lent | {key: run_id for run_id, key, _ in live}
    known = select(Slot, Now() - Slot.expires_at)
    states = [
        SlotState(
            key=slot.key,
            claim=Claim.model_validate(slot.claim),
            mode=slot.mode,
            probes_only=slot.probes_only,
            notified=slot.notified,
            online=overdue < 0 or slot.key in busy,
            run_id=busy.get(slot.key),
            is_lent=slot.key in lent,
        )
        for slot, overdue in session.execute(known)
        if overdue < _FORGET_AFTER_SECONDS or slot.key in busy
    ]
    return sorted(states, key=lambda state: (state.claim.slot.worker, state.claim.slot.name))


def mark_notified(session: Session) -> list[str]:
    """Mark and return the free slots that have not been notified since their last claim."""
    keys = [s.key for s in read_all(session) if s.is_free and not s.notified]
    for key in keys:
        session.connection().execute(update(Slot).where(Slot.key == key).values(notified=True))
    return keys
