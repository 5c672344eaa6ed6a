"""The API as Python calls."""

import itertools
import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, TypeAdapter
from typing_extensions import Self

from trainprobe import OptionError, Report, Script
from trainprobe.examples import EXAMPLES
from trainprobe.options import PROBES, Probe
from trainprobe_client.bundle import Bundle, gather
from trainprobe_client.files.downloading import OnProgress, download, latest_files
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.publishing import publish
from trainprobe_client.transport import Transport, run_path
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError, Refused, Unreachable
from trainprobe_common.files import draft_of
from trainprobe_common.schemas import (
    ENDED,
    BundleRef,
    Code,
    ColumnChoices,
    Grid,
    GroupPage,
    Histogram,
    Launch,
    Run,
    RunPage,
    StreamEvent,
    Submission,
    checked,
)
from trainprobe_common.stored_files import FileChanges, LoggedFile, Media, StoredFile
from trainprobe_common.studies import CommandStudy, Continuation

# How long a stream keeps trying while the server is away, as it is during an upgrade.
_PATIENCE_SECONDS = 120
# The server speaks at least every 15 s.
_SILENT_STREAM_SECONDS = 45
_LONGEST_PAGE = 1000
# Within `Client`, `list` is the method.
_Rows = list[dict[str, Any]]
_Runs = list[Run]
_Files = list[StoredFile]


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
        workload: str | os.PathLike[str] | Script | Code,
        probe: Probe,
        *,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        **details: Any,
    ) -> Run:
        """Queue a probe of `"file.py[:factory]"`, a script, an example or an earlier run's `code`.

        `details` are the other fields of `POST /runs`, such as `name` and `project`.
        """
        submission = self._submission(workload, probe, params, details | {"seed": seed})
        return Run.model_validate_json(self._post_once("/runs", submission))

    def submit_grid(
        self,
        workload: str | os.PathLike[str] | Script | Code,
        probe: Probe,
        cells: Sequence[Mapping[str, Any]],
        *,
        params: Mapping[str, Any] | None = None,
        **details: Any,
    ) -> _Runs:
        """As `submit`, with a run for each cell's params, in one group. All are queued, or none."""
        run = self._submission(workload, probe, params, details)
        grid = checked(Grid, {"run": run, "cells": cells})
        return RunPage.model_validate_json(self._post_once("/grids", grid)).runs

    def upload(
        self, workload: str | os.PathLike[str] | Script, say: Callable[[str], None] | None = None
    ) -> Code:
        """Send a file's project once, for any number of submits. `say` hears what is sent."""
        if isinstance(workload, str) and workload in EXAMPLES:
            return Code(example=workload)
        bundle, code = gather(workload)
        return code.model_copy(update={"bundle": self._put_bundle(bundle, say)})

    def launch(
        self,
        command: Sequence[str] | str = (),
        *,
        recipe: str | None = None,
        say: Callable[[str], None] | None = None,
        **details: Any,
    ) -> Run:
        """Queue a command with the working folder's project, or a checkup's `recipe` with its code.

        `details` are the other fields of `POST /launches`, such as `gpus`, `watch` and `project`.
        """
        words = command if isinstance(command, str) else [str(word) for word in command]
        request = checked(Launch, {"command": words, "recipe": recipe} | details)
        if not (request.bundle or request.repeat or (recipe and self.get(recipe).code)):
            request.bundle = self._put_bundle(Bundle.around(None), say)
        body = request.model_dump_json(exclude_unset=True).encode()  # the rest may be inherited
        return Run.model_validate_json(self._post_once("/launches", body))

    def tune(
        self,
        command: Sequence[str] | str | Script,
        space: Mapping[str, Any] | Sequence[str] = (),
        *,
        say: Callable[[str], None] | None = None,
        **details: Any,
    ) -> Run:
        """Begin a study of a script or any command, by a metric that it logs.

        `details` are the other fields of `POST /studies`, such as `minimize` and `budget`. To tune
        by the loss, `submit` the probe `Tune`.
        """
        if isinstance(command, Script):
            details["bundle"], command = self.upload(command, say).bundle, command.words
        words = command if isinstance(command, str) else [str(word) for word in command]
        request = checked(CommandStudy, {"command": words, "space": space} | details)
        request.bundle = request.bundle or self._put_bundle(Bundle.around(None), say)
        return Run.model_validate_json(self._post_once("/studies", request))

    def continue_study(self, run_id: str, budget: float | None = None) -> Run:
        """Go on with one that has ended, up to this total. A cancelled one may keep its budget."""
        body = checked(Continuation, {"budget": budget})
        response = self._transport.request("POST", run_path(run_id, "/continue"), body)
        return Run.model_validate_json(response.content)

    def files(self, run_id: str) -> _Files:
        """The run's files, by name. Of an image that was saved at several steps, the latest."""
        return latest_files(self._transport, run_id)

    def download(
        self,
        run_id: str,
        path: str = "",
        to: str | os.PathLike[str] = ".",
        *,
        on_progress: OnProgress | None = None,
    ) -> Path:
        """Fetch a file, a folder or by default everything, and give its path.

        A file goes into `to` if that is a folder, and otherwise takes that name. A download that
        was cut short carries on.
        """
        return download(self._transport, run_id, path, Path(to), on_progress)

    def media(self, run_id: str) -> Media:
        """By key, each file that the run has logged, and the number of its histograms."""
        return Media.model_validate_json(self._get_bytes(run_id, "/media"))

    def read_media(self, run_id: str, file: LoggedFile) -> bytes:
        """The content of one of `media(run_id).files`."""
        return self._get_bytes(run_id, "/file", path=file.path, version=file.id)

    def histograms(self, run_id: str, key: str) -> Sequence[Histogram]:
        """By step: at most 200, evenly chosen."""
        content = self._get_bytes(run_id, "/histograms", key=key)
        return TypeAdapter(list[Histogram]).validate_json(content)

    def _get_bytes(self, run_id: str, route: str, **query: object) -> bytes:
        return self._transport.request("GET", run_path(run_id, route), params=query).content

    def delete_files(self, run_id: str, *paths: str) -> None:
        """Delete some of a run's files, for good."""
        if unknown := set(paths) - {file.path for file in self.files(run_id)}:
            raise ClientError(f"Run {run_id} has no file `{min(unknown)}`. Nothing was deleted.")
        Uploader(self._transport, run_id).commit(FileChanges(remove=list(paths)))

    def get(self, run_id: str) -> Run:
        return Run.model_validate_json(self._transport.request("GET", run_path(run_id)).content)

    def list(self, *, limit: int = 50, offset: int = 0, **filters: Any) -> RunPage:
        """Runs, the newest first. `filters` are the query parameters of `GET /runs`."""
        return RunPage.model_validate_json(self._page("/runs", filters, limit, offset))

    def table(self, columns: Sequence[str] = ("params.*", "last.*"), **filters: Any) -> _Rows:
        """Every run that matches as a flat row, as `pandas.DataFrame` takes them."""
        runs: dict[str, Run] = {}  # a run that begins meanwhile moves another to the next page
        for offset in itertools.count(0, _LONGEST_PAGE):
            page = self.list(columns=columns, limit=_LONGEST_PAGE, offset=offset, **filters)
            runs |= {run.id: run for run in page.runs}
            if offset + _LONGEST_PAGE >= page.total:
                break
        for note in page.notes:
            warnings.warn(note, stacklevel=2)
        return [run.as_row() for run in runs.values()]

    def columns(self, **filters: Any) -> ColumnChoices:
        """The params and metrics of the newest runs that match, and the usual columns for them."""
        given = {name: value for name, value in filters.items() if value is not None}
        answer = self._transport.request("GET", "/columns", params=given)
        return ColumnChoices.model_validate_json(answer.content)

    def groups(
        self, by: str | Sequence[str], *, limit: int = 50, offset: int = 0, **filters: Any
    ) -> GroupPage:
        """Runs grouped by params, with the mean and spread of `columns=` in each group."""
        answer = self._page("/groups", filters | {"by": by}, limit, offset)
        return GroupPage.model_validate_json(answer)

    def report(self, run_id: str, *, series: bool = True) -> Report:
        """The report so far: with every point, or with `series=False` none."""
        query = {} if series else {"series": False}
        response = self._transport.request("GET", run_path(run_id, "/report"), params=query)
        return Report.model_validate_json(response.content)

    def write_report(self, run_id: str, file: BinaryIO) -> None:
        """The report as JSON, with every point, and never all in memory."""
        self._transport.download(run_path(run_id, "/report"), file)

    def logs(self, run_id: str) -> str:
        return self._transport.request("GET", run_path(run_id, "/console")).text

    def cancel(self, run_id: str) -> Run:
        """Ask a run to stop. A job does so at its next heartbeat; a tracked run ends at once."""
        response = self._transport.request("POST", run_path(run_id, "/cancel"))
        return Run.model_validate_json(response.content)

    def cancel_group(self, group: str) -> RunPage:
        """Stop the group's unfinished runs, and give them. Its `notes` tell of any that go on."""
        response = self._transport.request("POST", "/cancellations", json={"group": group})
        return RunPage.model_validate_json(response.content)

    def rename(self, run_id: str, name: str) -> Run:
        return self._change(run_id, name=name)

    def tag(self, run_id: str, *tags: str, remove: bool = False) -> Run:
        return self._change(run_id, **{"remove_tags" if remove else "add_tags": tags})

    def note(self, run_id: str, text: str) -> Run:
        """Replace the run's note."""
        return self._change(run_id, note=text)

    def prioritize(
        self, run_id: str, priority: int | None = None, *, first: bool | None = None
    ) -> Run:
        """`priority` orders one's own waiting runs. An admin can put any run `first`."""
        return self._change(run_id, priority=priority, first=first)

    def rerun(
        self,
        run_id: str,
        *,
        options: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        **details: Any,
    ) -> Run:
        """Submit the same code again, with any options, params or details changed."""
        run = self.get(run_id)
        if run.code is None or run.terms is None:
            raise ClientError(
                f"Run {run_id} ran in its owner's process, so the server has no code for it."
            )
        if run.kind == "command":
            if options or params or "seed" in details:
                raise OptionError(
                    "A launched run has no options, params or seed. Launch a new one."
                )
            return self.launch(repeat=run_id, **details)
        if "trial" in run.probe or "command" in run.probe:
            raise ClientError(f"Run {run_id} cannot be repeated. Continue its study, or begin one.")
        probe = PROBES[run.probe["kind"]](**run.probe | dict(options or {}))
        same: dict[str, Any] = dict(run.terms) | {
            "name": run.name,
            "project": run.project,
            "tags": run.tags,
            "seed": run.seed,
        }
        return self.submit(
            run.code, probe, params=run.params | dict(params or {}), **same | details
        )

    def delete(self, run_id: str) -> None:
        """Delete a run that is not running, for good."""
        self._transport.request("DELETE", run_path(run_id))

    def export(self, run_id: str, path: str | os.PathLike[str]) -> None:
        """Write a `.csv` or `.json` file with every point, or an `.html` page."""
        file = Path(path)
        query = {"format": file.suffix.removeprefix(".").lower()}
        if query["format"] not in ("csv", "json", "html"):
            raise OptionError(f"A run is exported as .csv, .json or .html, not as {file.name}.")
        with draft_of(file) as draft, draft.open("wb") as output:
            self._transport.download(run_path(run_id, "/export"), output, params=query)

    def publish(self, report: Report, **labels: Any) -> Run:
        """Put a local probe's report on the server. `labels` are `name`, `project` and `tags`."""
        return self.get(publish(self._transport, report, labels))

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
                run = self.get(run_id)
                if run.state in ENDED and run.cursor <= after:
                    return
            except Unreachable:
                if time.monotonic() - heard > _PATIENCE_SECONDS:
                    raise
            time.sleep(0.25)

    def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """The run, once it has ended or is lost. Raises `TimeoutError` after `timeout` seconds."""
        began = time.monotonic()
        while (run := self.get(run_id)).state in ("queued", "running"):
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"Run {run_id} is still {run.state} after {timeout:g} s.")
            time.sleep(min(1, 0.05 + waited / 20))
        return run

    def link(self, run_id: str) -> str:
        """The run's page in the dashboard."""
        return self._transport.url + run_path(run_id)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submission(
        self,
        workload: str | os.PathLike[str] | Script | Code,
        probe: Probe,
        params: Mapping[str, Any] | None,
        details: dict[str, Any],
    ) -> Submission:
        code = workload if isinstance(workload, Code) else self.upload(workload)
        return checked(Submission, dict(code) | details | {"probe": probe, "params": params or {}})

    def _put_bundle(self, bundle: Bundle, say: Callable[[str], None] | None) -> BundleRef:
        path = f"/bundles/{bundle.reference.digest}"
        if say:
            say(f"Uploading {bundle}")
        try:
            self._transport.request("GET", f"{path}/files")
        except Refused as refusal:
            if refusal.status != 404:
                raise
            self._transport.request("PUT", path, content=bundle.content, timeout=300)
        return bundle.reference

    def _post_once(self, path: str, body: BaseModel | bytes) -> bytes:
        once = {"Idempotency-Key": uuid.uuid4().hex}
        return self._transport.request("POST", path, body, headers=once).content

    def _page(self, path: str, filters: dict[str, Any], limit: int, offset: int) -> bytes:
        given = {name: value for name, value in filters.items() if value is not None}
        query = given | {"limit": limit, "offset": offset}
        return self._transport.request("GET", path, params=query).content

    def _change(self, run_id: str, **changes: Any) -> Run:
        response = self._transport.request("PATCH", run_path(run_id), json=changes)
        return Run.model_validate_json(response.content)

    def _messages(self, run_id: str, after: int) -> Iterator[tuple[int, bytes]]:
        """Server-Sent Events as (id, data). A keep-alive has no data."""
        path, query = run_path(run_id, "/events"), {"after": after}
        with self._transport.stream(path, params=query, timeout=_SILENT_STREAM_SECONDS) as response:
            pending = b""
            # Not `iter_lines`, which also splits at the Unicode line breaks in users' text.
            for chunk in response.iter_bytes():
                *messages, pending = (pending + chunk).split(b"\n\n")
                for message in messages:
                    fields = dict(line.partition(b": ")[::2] for line in message.split(b"\n"))
                    yield int(fields.get(b"id", 0)), fields.get(b"data", b"")
