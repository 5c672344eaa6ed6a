"""HTTP requests to the server, with timeouts, retries and readable errors."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import quote

from pydantic import BaseModel

from trainprobe_common.credentials import Credentials
from trainprobe_common.errors import ClientError, Refused, Unreachable

if TYPE_CHECKING:
    import httpx

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DOWNLOAD_SECONDS = 600


def run_path(run_id: str, rest: str = "") -> str:
    return f"/runs/{quote(run_id, safe='')}{rest}"


class Transport:
    """A connection to the API. Every route is idempotent, so any request may be retried."""

    def __init__(self, credentials: Credentials, timeout: float = 30, retries: int = 3) -> None:
        import httpx  # slow to import, and a launched job or a data loader's worker never needs it

        self.url, self._retries = credentials.url, retries
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise ClientError(f"The server's URL, `{self.url}`, is malformed: {error}.") from None
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {credentials.token}"},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 5)),
            verify=address.scheme == "https",  # certificates are slow to load
            trust_env=address.host not in _LOOPBACK,  # a proxy cannot reach this machine's server
        )

    def request(
        self,
        method: str,
        path: str,
        body: BaseModel | bytes | None = None,
        *,
        token: str | None = None,
        **options: Any,
    ) -> httpx.Response:
        """Send a request, with `body` as JSON. `token` overrides the connection's token."""
        headers = options.setdefault("headers", {})
        if body is not None:
            options["content"] = body if isinstance(body, bytes) else body.model_dump_json()
            headers["Content-Type"] = "application/json"
        if token:
            headers["Authorization"] = f"Bearer {token}"
        for pause in (0.1 * 3**tries for tries in range(self._retries)):
            try:
                return self._request_once(method, path, options)
            except Unreachable:
                time.sleep(pause)
        return self._request_once(method, path, options)

    @contextmanager
    def stream(self, path: str, **options: Any) -> Iterator[httpx.Response]:
        with self._translate_errors(), self._http.stream("GET", path, **options) as response:
            self._raise_for_status(response)
            yield response

    def download(self, path: str, file: BinaryIO, **options: Any) -> None:
        with self.stream(path, timeout=_DOWNLOAD_SECONDS, **options) as response:
            file.writelines(response.iter_bytes())

    def close(self) -> None:
        self._http.close()

    def _request_once(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        with self._translate_errors():
            response = self._http.request(method, path, **options)
        self._raise_for_status(response)
        return response

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except httpx.RequestError as error:
            raise Unreachable(
                f"The server at {self.url} did not answer ({error or type(error).__name__}). "
                "Is it running? `trainprobe up` starts one on this machine."
            ) from None

    def _raise_for_status(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        response.read()
        # While the server restarts, a proxy may answer with any status, but not in JSON.
        is_from_server = "json" in response.headers.get("content-type", "")
        is_temporary = response.is_server_error or response.status_code == HTTPStatus.TOO_EARLY
        if is_temporary or not (is_from_server or response.status_code == 413):
            message = f"The server at {self.url} cannot answer now: {_error_message(response)}"
            raise Unreachable(message, has_answered=is_from_server)
        raise Refused(response.status_code, _error_message(response))


def _error_message(response: httpx.Response) -> str:
    try:
        detail = response.json()["detail"]
        if isinstance(detail, str):
            return detail
        problems = (f"`{problem['field']}`: {problem['msg']}" for problem in detail)
        return " ".join(text if text.endswith("?") else f"{text}." for text in problems)
    except (ValueError, KeyError, TypeError):
        return f"{response.url} answered {response.status_code} {response.reason_phrase}."
