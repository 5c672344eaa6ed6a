"""`trainprobe up`: the server and a worker together, with nothing else to install."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout
from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from trainprobe import Checkup
from trainprobe_common import credentials
from trainprobe_common.schemas import Submission
from trainprobe_server import bootstrap, serving
from trainprobe_server.api.sessions import link_path
from trainprobe_server.errors import StartupError
from trainprobe_server.services import Services
from trainprobe_server.settings import ServerSettings
from trainprobe_server.store.accounts import accounts
from trainprobe_server.store.jobs import submitting
from trainprobe_server.store.models import Run
from trainprobe_worker import pool
from trainprobe_worker.settings import WorkerSettings


def up(
    settings: ServerSettings,
    stopping: threading.Event,
    ready: Callable[[str, credentials.Credentials], None],
    *,
    example: bool,
) -> None:
    """Serve until `stopping` is set. `ready` is called with a sign-in link and the credentials."""
    with _single_instance(settings), serving.listen(settings) as listener:
        url = serving.local_url(listener)
        database = serving.open_database(settings)
        with database.write() as session:
            first = bootstrap.ensure_admin(session, settings.token, settings.worker_token)
            saved = credentials.read_saved().get("tokens", {}).values()
            secret = bootstrap.local_token(session, [first] if first else list(saved))
            worker_token = bootstrap.local_worker_token(session)
            path = _sign_in_path(session, secret, example=example)
        credentials.save_credentials(admin := credentials.Credentials(url, secret))
        # These jobs are the user's, on the user's machine, so they get the whole environment.
        worker = WorkerSettings(url=url, token=worker_token)
        worker.pass_env = worker.pass_env or "*"
        plans = pool.plan_slots(worker)
        with serving.serving(Services(settings, database), listener):
            ready(url + path, admin)
            pool.serve(plans, stopping)


def _sign_in_path(session: Session, secret: str, *, example: bool) -> str:
    """Return the path of a sign-in link. On an empty database, queue an example and link to it."""
    token = accounts.find_token(session, secret)
    assert token
    path = link_path(accounts.issue(session, token.user, "link", kind="link", parent=token))
    if example and not session.scalar(select(exists(Run))):
        submission = Submission(example="fashion", probe=Checkup())
        run = submitting.submit(session, token.user, submission, None)
        path += f"&next=/runs/{run.id}"
    return path


@contextmanager
def _single_instance(settings: ServerSettings) -> Iterator[None]:
    serving.make_home(settings)
    lock = FileLock(settings.home / "up.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StartupError(
            f"`trainprobe up` is already running on {settings.home}. `trainprobe open` signs a "
            "browser in to it. For a second one, set TRAINPROBE_HOME to another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
