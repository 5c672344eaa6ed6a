"""Running the server: its port, its database, and uvicorn in a thread."""

import errno
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
from sqlalchemy.exc import DBAPIError

from trainprobe_common.credentials import Credentials, save_credentials
from trainprobe_server import bootstrap
from trainprobe_server.app import create_app
from trainprobe_server.errors import Conflict, StartupError
from trainprobe_server.services import Services
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.db import schema
from trainprobe_server.store.db.database import Database

log = logging.getLogger(__name__)


def listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {settings.port} is in use. Stop what holds it, or pick another with --port."
            ) from None
        raise StartupError(
            f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Check --host and --port."
        ) from None
    settings.port = listener.getsockname()[1]  # with port 0, links need the port that was chosen
    # Accepted sockets inherit this. Without it, each small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def make_home(settings: ServerSettings) -> None:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(
            f"The data folder {settings.home} cannot be made: {error.strerror}. "
            "Point TRAINPROBE_HOME elsewhere."
        ) from None


def connect(settings: ServerSettings) -> Database:
    make_home(settings)
    database = Database(settings.database)
    try:
        database.engine.connect().close()
    except DBAPIError as error:
        reason = str(error.orig).splitlines()[0]
        raise StartupError(f"The database {database.url} cannot be used: {reason}") from None
    return database


def open_database(settings: ServerSettings) -> Database:
    database = connect(settings)
    schema.migrate(database)
    return database


def prepare(settings: ServerSettings, url: str) -> Database:
    """Open and migrate the database, and create the first admin if there is none.

    If that admin's token is generated here, it is saved as the credentials for `url`.
    """
    database = open_database(settings)
    with suppress(Conflict), database.write() as session:  # another replica was first
        first = bootstrap.ensure_admin(session, settings.token, settings.worker_token)
        if first and not settings.token:
            save_credentials(Credentials(url, first))
            log.info("Made the first admin. Here, `trainprobe token show` prints the token.")
    return database


@contextmanager
def serving(services: Services, listener: socket.socket) -> Iterator[None]:
    """Serve in a thread, so that the caller handles signals and can stop its workers first."""
    config = uvicorn.Config(
        create_app(services),
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise StartupError("The HTTP server did not start. The log above says why.")
        time.sleep(0.005)
    log.info("Serving on %s", local_url(listener))
    try:
        yield
    finally:
        services.broadcaster.close()
        server.should_exit = True
        thread.join(0.7)
