"""The destinations of alerts. Only admins change them, since the server calls those URLs."""

from typing import Annotated

from fastapi import APIRouter, Path
from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from trainprobe_common import team
from trainprobe_server.access import Admin, Viewer
from trainprobe_server.background.alerting import apprise_sender
from trainprobe_server.errors import Invalid, NotFound
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.accounts import accounts, alerts
from trainprobe_server.store.models import Alert, Destination

router = APIRouter(prefix="/destinations", tags=["alerts"])
Id = Annotated[int, Path(ge=1, lt=2**31)]


@router.get("")
def list_destinations(caller: Viewer, services: ServicesDep) -> list[team.Destination]:
    """List the destinations that get alerts about your runs. An admin sees them all."""
    query, is_admin = select(Destination).order_by(Destination.id), caller.user.role == "admin"
    if not is_admin:
        query = query.where(
            or_(Destination.user_id.is_(None), Destination.user_id == caller.user_id)
        )
    with services.database.read() as session:
        return [_describe(session, each, is_admin=is_admin) for each in session.scalars(query)]


@router.post("", status_code=201)
def add_destination(new: team.NewDestination, _: Admin, services: ServicesDep) -> team.Destination:
    """Add a webhook or an Apprise URL to send alerts to. Admins only."""
    url = new.url.strip()
    if not url.isprintable() or apprise_sender(url) is None:
        raise Invalid(
            "url",
            "it should be a webhook such as https://host/path, or an Apprise URL such as "
            "slack://A/B/C or mailtos://user:password@host?to=me@host",
        )
    with services.database.write() as session:
        user = accounts.get_user(session, new.user) if new.user else None
        destination = Destination(url=url, label=new.label, events=new.events, user=user)
        session.add(destination)
        session.flush()
        return _describe(session, destination, is_admin=True)


@router.post("/{destination_id}/test", status_code=202)
def test_destination(destination_id: Id, _: Admin, services: ServicesDep) -> None:
    """Send a test alert, after retrying any undelivered ones. Admins only."""
    with services.database.write() as session:
        destination = _get(session, destination_id)
        alerts.retry_now(session, destination)
        text = {"title": "A test from trainprobe", "body": "Alerts will arrive here."}
        session.add(Alert(destination_id=destination.id, **text))


@router.delete("/{destination_id}", status_code=204)
def remove_destination(destination_id: Id, _: Admin, services: ServicesDep) -> None:
    """Remove a destination and its undelivered alerts. Admins only."""
    with services.database.write() as session:
        session.delete(_get(session, destination_id))


def _get(session: Session, destination_id: int) -> Destination:
    if destination := session.get(Destination, destination_id):
        return destination
    raise NotFound("There is no such destination. `trainprobe alerts` shows them.")


def _describe(session: Session, destination: Destination, *, is_admin: bool) -> team.Destination:
    """Only an admin sees why a delivery failed, since the error may name the host."""
    fields = {
        name: getattr(destination, name) for name in ("id", "label", "events", "delivered_at")
    }
    problem = destination.problem and (destination.problem if is_admin else "It does not answer.")
    return team.Destination(
        **fields,
        service=destination.url.partition(":")[0],
        user=destination.user.name if destination.user else None,
        waiting=alerts.count_waiting(session, destination),
        problem=problem,
    )
