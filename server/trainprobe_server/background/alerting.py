"""Sending alerts through Apprise. Each destination has a thread, so a dead one delays no other."""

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

# Apprise's warnings may quote a destination's URL, which is a secret.
logging.getLogger("apprise").propagate = False
# Apprise times out after 4 s. A slower destination would get the alert again with each retry.
_RESPONSE_TIMEOUT_SECONDS = 120
# Chat services accept at least 2,000 characters. The run's page has the full text.
_MAX_BODY_CHARACTERS = 1900
_WEB_ADDRESS = re.compile(
    r"http(?P<secure>s?)://(?P<place>[^?#]+)\??(?P<query>[^#]*)", re.IGNORECASE
)


def apprise_sender(url: str) -> Any:
    """Return Apprise's sender for the URL, or `None` if it has none.

    An HTTP URL of no service that Apprise knows is treated as a webhook that takes JSON.
    """
    import apprise  # slow to load, and many servers never need it

    asset = apprise.AppriseAsset(app_id="trainprobe")
    instantiate: Callable[..., Any] = apprise.Apprise.instantiate
    service = instantiate(url, asset)
    if service is None and (web := _WEB_ADDRESS.match(url)):
        # Following a redirect would drop the message, and call a URL that no admin chose.
        as_json = f"json{web['secure'].lower()}://{web['place']}?redirect=no"
        if (service := instantiate(as_json, asset)) is not None:
            # The query string is for the webhook. Apprise would parse it as options.
            service.params = dict(parse_qsl(web["query"], keep_blank_values=True))
    return service


def deliver_alerts(services: Services, stopping: threading.Event) -> None:
    while not stopping.wait(services.settings.sweep_seconds):
        # `sweep` logs a database failure.
        with suppress(SQLAlchemyError), services.database.read() as session:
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
                alerts.record_delivery(session, alert.id, problem)
            if problem:  # the next try waits for the next sweep
                return


def _send(url: str, alert: Alert, link_base: str) -> str | None:
    """Send the alert. Return why that failed, or `None` if it succeeded."""
    import apprise

    link = f"{link_base}/runs/{alert.run_id}" if alert.run_id else link_base
    service = apprise_sender(url)
    if service is None:
        return "This version of Apprise cannot read its address."
    service.socket_read_timeout = max(service.socket_read_timeout, _RESPONSE_TIMEOUT_SECONDS)
    # Some services count the title too.
    room = min(service.body_maxlen, _MAX_BODY_CHARACTERS) - len(f"{alert.title}\r\n…\n\n{link}")
    shortened = alert.body if len(alert.body) <= room else alert.body[: max(0, room)] + "…"
    body, text = f"{shortened}\n\n{link}".strip(), apprise.NotifyFormat.TEXT
    with apprise.Apprise(service).notify(
        body, alert.title, body_format=text, timeout=alerts.SENDING_SECONDS / 2
    ) as sent:
        if sent:
            return None
        error = next((entry.message for entry in sent.logs()), "It did not answer.")
    return redact_text(error.replace(url, "its address"))
