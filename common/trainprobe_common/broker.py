"""The Celery messages that notify a worker's slot that there may be a run to claim."""

import contextlib
import hashlib

from celery import Celery
from kombu.transport import TRANSPORT_ALIASES

from trainprobe_common.protocol import Slot

#: Do not rename it: workers of every release listen for this task.
NOTIFY_TASK = "trainprobe.ring"
_EXPIRES_SECONDS = 30


def make_celery(broker_url: str) -> Celery:
    app = Celery("trainprobe", set_as_current=False)
    if broker_url.startswith("sqlite:"):
        TRANSPORT_ALIASES["embedded"] = "trainprobe_common.sqlite_broker:Transport"
        broker_url = f"embedded+{broker_url}"
    else:
        # Without these, publishing to a frozen Redis blocks for most of a minute.
        app.conf.broker_transport_options = {
            "socket_timeout": 2,
            "socket_connect_timeout": 2,
            "max_retries": 0,
        }
    app.conf.update(
        # Unlike `broker_url`, these two are not overridden by a user's CELERY_BROKER_URL.
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_publish_retry=False,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
    )
    return app


def slot_key(slot: Slot) -> str:
    """Return the name of the slot's Celery queue. Each has one, so none takes another's message."""
    return "trainprobe-" + hashlib.sha256(f"{slot.worker}\n{slot.name}".encode()).hexdigest()[:16]


def notify(app: Celery, key: str) -> None:
    app.send_task(NOTIFY_TASK, queue=key, expires=_EXPIRES_SECONDS, ignore_result=True)


def prepare(app: Celery) -> None:
    """Connect and load Celery's lazy parts now, so that the first notification is not slow."""
    with contextlib.suppress(Exception), app.producer_or_acquire() as producer:
        producer.connection.connect()
        app.backend  # noqa: B018


def is_reachable(broker_url: str) -> bool:
    try:
        with make_celery(broker_url).connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
    except Exception:
        return False
    return True
