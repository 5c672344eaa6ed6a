"""Helpers: jobs that train a search's trials on slots that would otherwise be idle.

A helper is a run that no list shows. It is created when a slot asks for work, so it never waits in
the queue, and it is deleted soon after its search has ended.
"""

from collections.abc import Sequence

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session, aliased

from trainprobe_common.offers import HELPER, SEARCHES
from trainprobe_common.schemas import ENDED, Labels, Resources, new_run_id
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Attempt, Run, StudyTrial
from trainprobe_server.store.queue import queue, slots
from trainprobe_server.store.queue.queue import Needs
from trainprobe_server.store.queue.slots import SlotState
from trainprobe_server.store.runs import lifecycle, runs

# An ended helper is kept this long, since its worker may still retry its last request.
_KEPT_SECONDS = 60
_OFFERING = (
    select(Run.id, func.count())
    .join(StudyTrial, StudyTrial.study_id == Run.id)
    .where(Run.state == "running", Run.probe_kind.in_(SEARCHES), ~Run.cancel_requested)
    .group_by(Run.id)
)


def of_search(session: Session, run_id: str) -> Sequence[Run]:
    return session.scalars(select(Run).where(Run.parent == run_id, Run.is_helper)).all()


def capacity(session: Session, search: Run) -> int:
    """Return how many helpers the search has, plus how many more could start now."""
    machines = _free_machines(session, search, slots.read_all(session))
    return _count_active(session, search.id) + sum(len(free) // search.slots for free in machines)


def start_on(session: Session, key: str) -> tuple[Run | None, list[str]]:
    """Create a helper for the search that has the fewest, and return it with its other slots."""
    if not (offering := session.execute(_OFFERING).all()):
        return None, []
    states = slots.read_all(session)
    wanted = {
        slot.key
        for needs in {needs for _, needs in queue.in_order(session)}
        for machine in needs.machines(states)
        for slot in machine
    }
    for working, offered, run_id in sorted((_count_active(session, i), n, i) for i, n in offering):
        search = runs.get(session, run_id)
        for machine in _free_machines(session, search, states) if working < offered else ():
            keys = [slot.key for slot in machine if slot.key not in wanted]
            if key in keys and len(keys) >= search.slots:
                keys.remove(key)
                return _create_helper(session, search), keys[: search.slots - 1]
    return None, []


def cancel_if_unwanted(session: Session, helper: Run, attempt: Attempt) -> None:
    """Cancel the helper if its search is over, or between trials if a queued run needs its slot."""
    held = {attempt.slot_key, *attempt.other_slot_keys}
    is_over = not session.execute(_OFFERING.where(Run.id == helper.parent)).first()
    if is_over or (not _is_training(session, helper) and _blocks_queued_run(session, held)):
        lifecycle.cancel(session, helper)


def delete_ended(session: Session) -> None:
    search = aliased(Run)
    is_needed = exists().where(search.id == Run.parent, search.state.not_in(ENDED))
    old = delete(Run).where(Run.is_helper, Run.ended_at < Now() - _KEPT_SECONDS, ~is_needed)
    session.connection().execute(old)


def _create_helper(session: Session, search: Run) -> Run:
    helper = runs.new_run(new_run_id(), search.owner, Labels(parent=search.id), search.name)
    for column in ("seed", *Resources.model_fields):
        setattr(helper, column, getattr(search, column))
    helper.kind, helper.probe_kind = "probe", HELPER
    helper.probe, helper.params = {"kind": HELPER}, {}
    lifecycle.enqueue(session, helper)
    return helper


def _count_active(session: Session, run_id: str) -> int:
    return sum(h.state == "running" and not h.cancel_requested for h in of_search(session, run_id))


def _free_machines(session: Session, search: Run, states: list[SlotState]) -> list[list[SlotState]]:
    """Return the free slots that could help the search, grouped by machine.

    A slot needs the same model of device as the search, and no helper may have failed on it.
    """
    device = next((slot.claim.slot.device for slot in states if slot.run_id == search.id), None)
    has_failed = Run.failure.is_not(None) | (Attempt.outcome == "lost")
    tried = select(Attempt).join(Run).where(Run.parent == search.id, Run.is_helper, has_failed)
    failed = {key for a in session.scalars(tried) for key in (a.slot_key, *a.other_slot_keys)}
    usable = [
        s for s in states if s.is_free and s.key not in failed and s.claim.slot.device == device
    ]
    needs = Needs(HELPER, search.queue, search.device, search.min_gpu_memory, search.slots)
    return needs.machines(usable)


def _is_training(session: Session, helper: Run) -> bool:
    unfinished = select(StudyTrial.number).filter_by(run_id=helper.id, reported=None)
    return session.scalar(unfinished) is not None


def _blocks_queued_run(session: Session, held: set[str | None]) -> bool:
    """Return whether a queued run could use the `held` slots, and has no others to wait for."""
    if not (order := queue.in_order(session)):
        return False
    states = slots.read_all(session)
    leaving = select(Run.id).where(Run.is_helper, Run.state == "running", Run.cancel_requested)
    left = set(session.scalars(leaving))
    spare = [slot for slot in states if slot.is_free or slot.run_id in left]
    for _, needs in order:
        if machines := needs.machines(spare):
            spare = [slot for slot in spare if slot not in machines[0][: needs.slots]]
        elif any(slot.key in held for machine in needs.machines(states) for slot in machine):
            return True
    return False
