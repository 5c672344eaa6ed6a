"""The workers' slots, the queue, and the check of the file store."""

import itertools

from fastapi import APIRouter, Depends
from sqlalchemy.orm import Session

from trainprobe_common.team import SlotChanges, SlotStatus, Workers
from trainprobe_server.access import Admin, Roles, Viewer
from trainprobe_server.errors import NotFound
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.models import Slot
from trainprobe_server.store.queue import queue, slots
from trainprobe_server.store.runs import runs

router = APIRouter(tags=["workers"])
_MAX_QUEUED_SHOWN = 100
_WRITERS = Roles("admin", "member", "worker")


@router.get("/workers")
def get_workers(_: Viewer, services: ServicesDep) -> Workers:
    """List the slots, with what each runs or why it is idle, and the queue in order."""
    with services.database.read() as session:
        waiting = queue.waiting(session)
        first = itertools.islice(waiting.items(), _MAX_QUEUED_SHOWN)
        return Workers(
            slots=[_status(session, slot, bool(waiting)) for slot in slots.read_all(session)],
            queue=[runs.describe(runs.get(session, run_id), place) for run_id, place in first],
            queued=len(waiting),
        )


@router.patch("/slots/{key}", status_code=204)
def change_slot(key: str, changes: SlotChanges, _: Admin, services: ServicesDep) -> None:
    """Pause, drain, resume or reserve a slot. The setting outlasts a restart of its worker."""
    with services.database.write() as session:
        slot = session.get(Slot, key) if key.isprintable() else None
        if slot is None:
            raise NotFound("There is no such slot. `trainprobe slots` shows them.")
        for name, value in changes.model_dump(exclude_none=True).items():
            setattr(slot, name, value)
    services.notifier.notify()


@router.post("/file-store/test", status_code=204, dependencies=[Depends(_WRITERS)])
def test_file_store(services: ServicesDep) -> None:
    """Write, read and delete a small object, for `trainprobe doctor`. A 503 says what failed."""
    services.files.check()


def _status(session: Session, slot: slots.SlotState, has_queued_runs: bool) -> SlotStatus:
    idle = "No waiting run fits it." if has_queued_runs else "Idle. The queue is empty."
    if slot.unavailable:
        idle = f"It is {slot.unavailable}."
    run = runs.get(session, slot.run_id) if slot.run_id else None
    if run and run.is_helper and run.parent:
        run = runs.get(session, run.parent)
    return SlotStatus.model_validate(
        dict(slot.claim.slot)
        | {"key": slot.key, "version": slot.claim.version, "mode": slot.mode, "online": slot.online}
        | {"run": run and runs.describe(run)}
        | {"probes_only": slot.probes_only}
        | {"idle_because": None if slot.run_id else idle}
    )
