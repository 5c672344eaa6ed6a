"""Checks that this machine can reach the server, its file store and its broker."""

from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus

from trainprobe_client.transport import Transport
from trainprobe_common import broker
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError, NoServer, Refused, Unreachable
from trainprobe_common.team import User
from trainprobe_worker.doctor.result import CheckResult
from trainprobe_worker.settings import WorkerSettings

# S3's client tries several times before it gives up.
_FILE_STORE_SECONDS = 60
_SLOWER = "so runs start a few seconds later"


def check_server(settings: WorkerSettings) -> Iterator[CheckResult]:
    try:
        credentials = find_credentials(settings.url, settings.token)
        with closing(Transport(credentials, timeout=10, retries=0)) as transport:
            user = User.model_validate_json(transport.request("GET", "/me").content)
            yield _check_readiness(transport, user)
            yield _check_file_store(transport)
    except ClientError as error:
        is_optional = isinstance(error, NoServer)  # none is configured
        yield CheckResult("server", "skipped" if is_optional else "failed", str(error))
        yield CheckResult("file store", "skipped", "It is reached through the server.")
    except ValueError:
        message = "The server at that URL is not trainprobe. Check TRAINPROBE_URL."
        yield CheckResult("server", "failed", message)
    if settings.broker_url and broker.is_reachable(settings.broker_url):
        yield CheckResult("broker", "ok", "It answers.")
    elif settings.broker_url:
        remedy = "Check the address and the password in TRAINPROBE_BROKER_URL."
        yield CheckResult(
            "broker", "warning", f"It cannot be reached from here, {_SLOWER}. {remedy}"
        )


def _check_readiness(transport: Transport, user: User) -> CheckResult:
    try:
        down = transport.request("GET", f"{transport.url}/readyz").json()["down"]
    except Unreachable as error:
        if not error.has_answered:
            raise
        # The database has just answered `/me`, so the remaining cause is its disk.
        return CheckResult("server", "failed", "Its database's disk is full. Make room there.")
    if down:
        remedy = "Start Redis, or check the server's TRAINPROBE_BROKER_URL."
        return CheckResult("server", "warning", f"It cannot reach its broker, {_SLOWER}. {remedy}")
    return CheckResult("server", "ok", f"Signed in to {transport.url} as {user.name}.")


def _check_file_store(transport: Transport) -> CheckResult:
    try:
        transport.request("POST", "/file-store/test", timeout=_FILE_STORE_SECONDS)
    except ClientError as error:
        if isinstance(error, Refused) and error.status == HTTPStatus.FORBIDDEN:
            return CheckResult("file store", "skipped", str(error))
        if isinstance(error, Unreachable) and not error.has_answered:
            message = "The server's test of it timed out. Check the server's TRAINPROBE_FILES_URL."
            return CheckResult("file store", "failed", message)
        return CheckResult("file store", "failed", str(error).split("cannot answer now: ")[-1])
    return CheckResult("file store", "ok", "The server wrote, read and deleted an object.")
