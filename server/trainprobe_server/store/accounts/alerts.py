"""The queue of undelivered alerts.

An alert is committed together with the change that it reports, so it is queued exactly once.
"""

from sqlalchemy import exists, func, or_, select, update
from sqlalchemy.orm import Session

from trainprobe_common import limits
from trainprobe_common.team import AlertEvent
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models import Alert, Attempt, Destination, Run

#: New alerts are dropped while a destination has this many undelivered.
_MAX_WAITING = 1000
#: How long a server may hold a destination. It runs out only if that server dies while sending.
SENDING_SECONDS = 300
_MAX_BACKOFF_SECONDS = 900
_MAX_REFUSALS = 3
_SILENT = "Its process has fallen silent. It may have died, or lost the network."


def announce_state(session: Session, run: Run) -> None:
    """Queue an alert for the run's new state, if that state calls for one."""
    cause = run.failure["cause"] if run.failure else ""
    if run.external and not run.is_training:  # a published report needs no alert
        return
    if run.external and session.scalar(
        select(Attempt.job).filter_by(run_id=run.id, job=run.parent)
    ):
        return  # a launched job's alert covers its child runs
    if run.state == "succeeded":
        latest = (f"{k} = {v:.4g}" for k, v in run.values.items() if isinstance(v, float))
        announce(session, run, "finished", "has finished", run.summary or "\n".join(latest))
    elif run.state == "lost":
        announce(session, run, "lost", "is lost", cause or _SILENT)
    elif run.state == "failed":
        announce(session, run, "failed", "has failed", cause)
    # With a cause, the server stopped it and not its owner.
    elif run.state == "cancelled" and cause:
        announce(session, run, "failed", "was stopped", cause)


def mute(session: Session) -> None:
    """Queue no alerts for the changes that this session makes."""
    session.info["is_muted"] = True


def announce(session: Session, run: Run, event: AlertEvent, verb: str, body: str) -> None:
    """Queue an alert, titled with the run's name and `verb`, for each destination that wants it."""
    # A study's alerts cover its trials, and a search's cover its helpers.
    if session.info.get("is_muted") or run.is_helper or (run.is_trial and event != "custom"):
        return
    covers_owner = or_(Destination.user_id.is_(None), Destination.user_id == run.owner_id)
    # The lock keeps a destination from being deleted before its alert is committed.
    destinations = (
        select(Destination).where(covers_owner).with_for_update(read=True, key_share=True)
    )
    for destination in session.scalars(destinations).all():
        if event in destination.events and count_waiting(session, destination) < _MAX_WAITING:
            text = {"title": f"{run.name} {verb}", "body": body[: limits.CAUSE_CHARACTERS]}
            session.add(Alert(destination_id=destination.id, run_id=run.id, **text))


def count_waiting(session: Session, destination: Destination) -> int:
    return session.scalar(select(func.count()).where(Alert.destination_id == destination.id)) or 0


def due(session: Session) -> list[int]:
    """Return the ids of the destinations with an alert due that no server is sending to."""
    has_one = exists().where(Alert.destination_id == Destination.id, Alert.retry_at < Now())
    idle = select(Destination.id).where(has_one, Destination.busy_until < Now())
    return list(session.scalars(idle))


def take(session: Session, destination_id: int) -> tuple[Destination, Alert] | None:
    """Reserve the destination for this server, and return it with its oldest alert that is due."""
    idle = select(Destination).filter_by(id=destination_id).where(Destination.busy_until < Now())
    destination = session.scalar(idle.with_for_update(key_share=True))
    queued = select(Alert).filter_by(destination_id=destination_id)
    oldest = queued.where(Alert.retry_at < Now()).order_by(Alert.id).limit(1)
    if destination is None or (alert := session.scalar(oldest)) is None:
        return None
    destination.busy_until = Now() + SENDING_SECONDS
    return destination, alert


def record_delivery(session: Session, alert_id: int, problem: str | None) -> None:
    """Record a delivery or its failure. Each alert backs off separately, so none blocks another."""
    if (alert := session.get(Alert, alert_id)) is None:
        return
    destination = session.get_one(Destination, alert.destination_id)
    if problem is None:
        session.delete(alert)
        destination.delivered_at = Now()
        retry_now(session, destination)
    else:
        if alert.failed_at and alert.failed_at < (destination.delivered_at or 0):
            # The destination has worked since the last failure, so this alert may be at fault.
            alert.refusals += 1
            alert.body = ""  # its title and link may get through
        alert.failures, alert.failed_at = alert.failures + 1, Now()
        alert.retry_at = Now() + min(2 ** min(alert.failures, 20), _MAX_BACKOFF_SECONDS)
        if alert.refusals >= _MAX_REFUSALS:
            problem = f"It kept refusing “{alert.title}”, which was dropped. {problem}"
            session.delete(alert)
    destination.problem, destination.busy_until = problem, 0


def retry_now(session: Session, destination: Destination) -> None:
    paused = update(Alert).where(Alert.destination_id == destination.id, Alert.retry_at > 0)
    session.connection().execute(paused.values(retry_at=0))
