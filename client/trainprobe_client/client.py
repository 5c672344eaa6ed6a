"""The API as Python calls."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote

from pydantic import TypeAdapter, ValidationError

from trainprobe import OptionError, Report
from trainprobe.examples import EXAMPLES
from trainprobe.options import Probe
from trainprobe.targets import locate
from trainprobe_client.bundle import Bundle
from trainprobe_client.credentials import find_credentials
from trainprobe_client.errors import Refused, Unreachable
from trainprobe_client.schemas import (
    ENDED,
    Code,
    Run,
    RunPage,
    StateChanged,
    StreamEvent,
    Submission,
)
from trainprobe_client.transport import Transport

# How long a stream keeps trying while the server is away, as it is during an upgrade.
_PATIENCE_SECONDS = 120
# The server speaks at least every 15 s.
_SILENT_STREAM_SECONDS = 45


class Client:
    """A connection to a server. With no arguments it finds the one that the CLI would use."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        retries: int = 3,
    ) -> None:
        self._transport = Transport(find_credentials(url, token), timeout, retries)

    def submit(
        self,
        workload: str | os.PathLike[str] | Code,
        probe: Probe,
        *,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        **details: Any,
    ) -> Run:
        """Queue a probe of `"file.py[:factory]"`, of an example, or of an earlier run's `code`.

        `details` are the other fields of `POST /runs`, such as `name` and `project`.
        """
        code = workload if isinstance(workload, Code) else self.upload(workload)
        fields = dict(code) | details | {"probe": probe, "params": params or {}, "seed": seed}
        try:
            submission = Submission.model_validate(fields)
        except ValidationError as error:
            problem = error.errors()[0]
            raise OptionError(f"`{problem['loc'][0]}`: {problem['msg']}.") from None
        once = {"Idempotency-Key": uuid.uuid4().hex}
        response = self._transport.request("POST", "/runs", submission, headers=once)
        return Run.model_validate_json(response.content)

    def upload(
        self, workload: str | os.PathLike[str], say: Callable[[str], None] | None = None
    ) -> Code:
        """Send a file's project once, for any number of submits. `say` hears what is sent."""
        if isinstance(workload, str) and workload in EXAMPLES:
            return Code(example=workload)
        file, factory = locate(workload)
        bundle = Bundle.around(file)
        path = f"/bundles/{bundle.reference.digest}"
        if say:
            say(f"Uploading {bundle}")
        try:
            self._transport.request("GET", f"{path}/files")
        except Refused as refusal:
            if refusal.status != 404:
                raise
            self._transport.request("PUT", path, content=bundle.content, timeout=300)
        return Code(bundle=bundle.reference, factory=factory)

    def get(self, run_id: str) -> Run:
        return Run.model_validate_json(self._transport.request("GET", _path(run_id)).content)

    def list(self, *, limit: int = 50, offset: int = 0, **filters: Any) -> RunPage:
        """Runs, the newest first. `filters` are the query parameters of `GET /runs`."""
        given = {name: value for name, value in filters.items() if value is not None}
        query = given | {"limit": limit, "offset": offset}
        response = self._transport.request("GET", "/runs", params=query)
        return RunPage.model_validate_json(response.content)

    def report(self, run_id: str) -> Report:
        """The report so far, with every point."""
        response = self._transport.request("GET", _path(run_id, "/report"))
        return Report.model_validate_json(response.content)

    def logs(self, run_id: str) -> str:
        return self._transport.request("GET", _path(run_id, "/console")).text

    def cancel(self, run_id: str) -> Run:
        """Ask a run to stop. A running one does so at its next heartbeat."""
        response = self._transport.request("POST", _path(run_id, "/cancel"))
        return Run.model_validate_json(response.content)

    def stream(self, run_id: str, after: int = 0) -> Iterator[StreamEvent]:
        """Each event once, in order, until the run ends. A broken connection is resumed."""
        read: TypeAdapter[StreamEvent] = TypeAdapter(StreamEvent)
        heard = time.monotonic()
        while True:
            try:
                for cursor, data in self._messages(run_id, after):
                    heard = time.monotonic()
                    if data:
                        after, event = cursor, read.validate_json(data)
                        yield event
                        if isinstance(event, StateChanged) and event.state in ENDED:
                            return
                run = self.get(run_id)
                if run.state in ENDED and run.cursor <= after:
                    return
            except Unreachable:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
            time.sleep(0.25)

    def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """The run, once it has ended in any way. Raises `TimeoutError` after `timeout` seconds."""
        began = time.monotonic()
        while (run := self.get(run_id)).state not in ENDED:
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"Run {run_id} is still {run.state} after {timeout:g} s.")
            time.sleep(min(1, 0.05 + waited / 20))
        return run

    def link(self, run_id: str) -> str:
        """The run's page in the dashboard."""
        return self._transport.url + _path(run_id)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _messages(self, run_id: str, after: int) -> Iterator[tuple[int, bytes]]:
        """Server-Sent Events as (id, data). A keep-alive has no data."""
        path, query = _path(run_id, "/events"), {"after": after}
        with self._transport.stream(path, params=query, timeout=_SILENT_STREAM_SECONDS) as response:
            pending = b""
            # Not `iter_lines`, which also splits at the Unicode line breaks in users' text.
            for chunk in response.iter_bytes():
                *messages, pending = (pending + chunk).split(b"\n\n")
                for message in messages:
                    fields = dict(line.partition(b": ")[::2] for line in message.split(b"\n"))
                    yield int(fields.get(b"id", 0)), fields.get(b"data", b"")


def _path(run_id: str, rest: str = "") -> str:
    return f"/runs/{quote(run_id, safe='')}{rest}"
