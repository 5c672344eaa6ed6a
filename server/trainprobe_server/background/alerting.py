"""Sending alerts through Apprise, in a thread for each destination: a dead one delays no other."""

import logging
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from sqlalchemy.exc import SQLAlchemyError

from trainprobe.redaction import redact_text
from trainprobe_server.services import Services
from trainprobe_server.store.accounts import alerts
from trainprobe_server.store.models import Alert

# Its warnings may quote an address, and those are secrets.
logging.getLogger("apprise").propagate = False
# Apprise waits 4 s. A slower address has the message by then, and a retry would repeat it.
_ANSWER_SECONDS = 120
# Chat services take 2,000 or more. The run's page has the whole text.
_LONGEST_BODY = 1900
_WEB_ADDRESS = re.compile(
    r"http(?P<secure>s?)://(?P<place>[^?#]+)\??(?P<query>[^#]*)", re.IGNORECASE
)


def service_at(url: str) -> Any:
    """Apprise's sender for the URL, or `None` if it has none. A web address that belongs to no
    service that Apprise knows is a webhook, to which JSON is posted."""
    import apprise  # slow to load, and many servers never need it

    asset = apprise.AppriseAsset(app_id="trainprobe")
    instantiate: Callable[..., Any] = apprise.Apprise.instantiate
    service = instantiate(url, asset)
    if service is None and (web := _WEB_ADDRESS.match(url)):
        # A redirect would lead to an address that no admin chose, and drop the message on the way.
        as_json = f"json{web['secure'].lower()}://{web['place']}?redirect=no"
        if (service := instantiate(as_json, asset)) is not None:
            # The query is the webhook's. Apprise would read it as its own options.
            service.params = dict(parse_qsl(web["query"], keep_blank_values=True))
    return service


def deliver_alerts(services: Services, stopping: threading.Event) -> None:
    while not stopping.wait(services.settings.sweep_seconds):
        with suppress(SQLAlchemyError), services.database.read() as session:  # `sweep` reports it
            for destination in alerts.due(session):
                arguments = services, destination, stopping
                threading.Thread(target=_deliver, args=arguments, daemon=True).start()


def _deliver(services: Services, destination_id: int, stopping: threading.Event) -> None:
    with suppress(SQLAlchemyError):
        while not stopping.is_set():
            with services.database.write() as session:
                if (taken := alerts.take(session, destination_id)) is None:
                    return
                url, alert = taken[0].url, taken[1]
            problem = _send(url, alert, services.settings.link_base)
            with services.database.write() as session:
                alerts.settle(session, alert.id, problem)
            if problem:  # the next try waits for the next sweep
                return


def _send(url: str, alert: Alert, link_base: str) -> str | None:
    """Gives why it failed, if it did."""
    import apprise

    link = f"{link_base}/runs/{alert.run_id}" if alert.run_id else link_base
    service = service_at(url)
    if service is None:
        return "This version of Apprise cannot read its address."
    service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_SECONDS)
    # Some services count the title too.
    room = min(service.body_maxlen, _LONGEST_BODY) - len(f"{alert.title}\r\n…\n\n{link}")
    told = alert.body if len(alert.body) <= room else alert.body[: max(0, room)] + "…"
    body, text = f"{told}\n\n{link}".strip(), apprise.NotifyFormat.TEXT
    with apprise.Apprise(service).notify(
        body, alert.title, body_format=text, timeout=alerts.SENDING_SECONDS / 2
    ) as sent:
        if sent:
            return None
        said = next((entry.message for entry in sent.logs()), "It did not answer.")
    return redact_text(said.replace(url, "its address"))
