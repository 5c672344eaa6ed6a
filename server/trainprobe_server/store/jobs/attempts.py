"""Handling an attempt's heartbeats and batches of events."""

import time

from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_common.protocol import BatchEvent, ChildBatch, EventBatch, Receipt, Restart
from trainprobe_common.schemas import Console, JobEvent
from trainprobe_server.errors import Conflict, Invalid, TooLarge
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.models import Attempt, Run, Slot
from trainprobe_server.store.queue import helpers, slots
from trainprobe_server.store.runs import compaction, journal, leases, lifecycle, metrics
from trainprobe_server.store.series import abandoning
from trainprobe_server.store.tracking import children, segments


def heartbeat(
    session: Session, run: Run, attempt: Attempt, at: float | None, settings: ServerSettings
) -> None:
    if run.external:
        segments.note_activity(run, attempt, at)
    _keep_alive(session, run, attempt, settings)
    metrics.refresh_if_due(session, run)


def write(
    session: Session, run: Run, attempt: Attempt, batch: EventBatch, settings: ServerSettings
) -> journal.Appended:
    """Store the attempt's next batch, and end the attempt if it says so. A repeat is ignored."""
    if batch.sequence <= attempt.sequence:
        return journal.Appended()
    if run.external:
        segments.note_batch(run, attempt, batch)
    _keep_alive(session, run, attempt, settings)
    if (first := batch.sequence - batch.spans + 1) != attempt.sequence + 1:
        raise Conflict(f"Batch {first} is out of order: send {attempt.sequence + 1} next.")
    attempt.sequence = batch.sequence
    attempt.console_characters += sum(len(e.text) for e in batch.events if isinstance(e, Console))
    if attempt.console_characters > limits.CONSOLE_CHARACTERS:
        raise TooLarge(f"An attempt may print {limits.CONSOLE_CHARACTERS:,} characters.")
    appended = _append(session, run, attempt, batch.events)
    if batch.end:
        if run.external and run.attempt > 1:  # this segment may have replaced one that died
            leases.expire_overdue(session, settings, run.id)
        if attempt.slot_key:  # a busy slot makes no claims, which would keep it online
            slots.keep_online(session.get_one(Slot, attempt.slot_key))
        # The batch may have been sent long after the end.
        if not run.external and batch.seconds is not None:
            attempt.active_at = min(time.time(), attempt.started_at + batch.seconds)
        lifecycle.finish(session, run, attempt, batch.end)
    elif attempt.outcome is None:
        metrics.refresh_if_due(session, run)
    else:  # these points are late, and must not be shown as the latest
        metrics.refresh(session, run)
    compaction.compact_if_due(session, run)
    return appended


def receipt(session: Session, run: Run, attempt: Attempt) -> Receipt:
    if run.is_helper:
        helpers.cancel_if_unwanted(session, run, attempt)
    keys = filter(None, [attempt.slot_key, *attempt.other_slot_keys])
    return Receipt(
        sequence=attempt.sequence,
        cancel=run.cancel_requested,
        release=any(session.get_one(Slot, key).mode == "paused" for key in keys),
    )


def _append(
    session: Session, run: Run, attempt: Attempt, events: list[BatchEvent]
) -> journal.Appended:
    """Append the events, and return those after the last restart. Streams read the rest back."""
    run_events: list[JobEvent] = []
    for event in events:
        if not isinstance(event, ChildBatch | Restart):
            run_events.append(event)
        elif not run.is_training:
            raise Invalid("events", f"Only a command's run may send a `{event.type}` event")
        elif isinstance(event, ChildBatch):
            children.write(session, run, event)
        else:
            journal.append(session, run, attempt.number, run_events)
            compaction.compact(session, run)
            abandoning.note_restart(session, attempt)
            run_events, run.summarised_at = [], 0
    with session.no_autoflush:
        return journal.append(session, run, attempt.number, run_events)


def _keep_alive(session: Session, run: Run, attempt: Attempt, settings: ServerSettings) -> None:
    if run.external and attempt.outcome == "lost":
        lifecycle.revive(session, run, attempt)
    # Another process may still send the data that a dead one left.
    if attempt.outcome is not None and not (run.external and attempt.outcome == "released"):
        raise Conflict(f"Attempt {attempt.number} is over ({attempt.outcome}). Stop its job.")
    leases.renew(attempt, settings)
