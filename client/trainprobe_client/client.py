"""`Client`: the server's REST API as Python methods."""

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
from trainprobe_client.streaming import stream_events
from trainprobe_client.transport import Transport, run_path
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError, Refused
from trainprobe_common.files import atomic_write
from trainprobe_common.schemas import (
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
from trainprobe_common.stored_files import FileChanges, LoggedFile, LoggedMedia, StoredFile
from trainprobe_common.studies import CommandStudy, Continuation

_LONGEST_PAGE = 1000
# Inside `Client`, the name `list` is the method, so annotations need these aliases.
_Rows = list[dict[str, Any]]
_Runs = list[Run]
_Files = list[StoredFile]


class Client:
    """A connection to a trainprobe server.

    Any method that sends a request raises `Unreachable` if the server does not answer, and
    `Refused` if it rejects the request. Both are subclasses of `ClientError`. In the methods'
    examples, `client` is a `Client`, `run` is a `Run`, and `tp` is `trainprobe`.

    Args:
        url: The server's address. The default is `TRAINPROBE_URL`, or else the address that
            `trainprobe up` saved.
        token: An API token. The default is `TRAINPROBE_TOKEN`, or else the token that is saved for
            that server.
        timeout: The seconds to wait for each response.
        retries: How many times to repeat a request that gets no answer.

    Raises:
        ClientError: If no server or no token is given or configured.

    Example:
        with Client() as client:
            run = client.submit("train.py", tp.LrRange())
            client.wait(run.id)
            print(client.report(run.id).values["lr"])
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 30,
        retries: int = 3,
    ) -> None:
        self._transport = Transport(find_credentials(url, token), timeout, retries)

    def close(self) -> None:
        """Close the connection. Leaving a `with` block does this for you."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Queueing work

    def submit(
        self,
        workload: str | os.PathLike[str] | Script | Code,
        probe: Probe,
        *,
        params: Mapping[str, Any] | None = None,
        seed: int = 0,
        **details: Any,
    ) -> Run:
        """Queue a probe for a worker to run.

        Args:
            workload: What to probe: `"file.py"`, `"file.py:factory"`, a `Script`, the name of an
                example, or the `Code` from `upload` or from an earlier run's `code`.
            probe: The probe and its options.
            params: Keyword arguments for the workload's factory.
            seed: The random seed.
            **details: Other fields of `POST /runs`, such as `name`, `project` and `gpus`.

        Returns:
            The queued run.

        Example:
            run = client.submit("train.py", tp.LrRange(), params={"width": 256}, project="demo")
        """
        submission = self._make_submission(workload, probe, params, details | {"seed": seed})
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
        """Queue one probe several times with different params, as one group of runs.

        Either all the runs are queued, or none is.

        Args:
            workload: What to probe, as for `submit`.
            probe: The probe and its options.
            cells: The params that differ, as one mapping for each run.
            params: The params that all the runs share.
            **details: Other fields of `POST /runs`, such as `group` and `project`.

        Returns:
            The queued runs.

        Example:
            runs = client.submit_grid("train.py", tp.LrRange(), [{"width": 128}, {"width": 256}])
        """
        run = self._make_submission(workload, probe, params, details)
        grid = checked(Grid, {"run": run, "cells": cells})
        return RunPage.model_validate_json(self._post_once("/grids", grid)).runs

    def upload(
        self, workload: str | os.PathLike[str] | Script, say: Callable[[str], None] | None = None
    ) -> Code:
        """Upload a workload's project once, so that several calls of `submit` can share it.

        Args:
            workload: `"file.py"`, `"file.py:factory"`, a `Script`, or the name of an example.
            say: Called with a line of text that describes the upload.

        Returns:
            A reference to the code, to pass to `submit` as its workload.

        Raises:
            BundleError: If the project is too large, or one of its files cannot be read.

        Example:
            code = client.upload("train.py")
            runs = [client.submit(code, tp.LrRange(), seed=seed) for seed in range(3)]
        """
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
        """Queue a training command for a worker to run.

        The project in the working folder is uploaded, unless `recipe` brings its own code.

        Args:
            command: A list of arguments, or one string. It is not run by a shell.
            recipe: The id of a checkup. With no `command`, its advised command is launched.
            say: Called with a line of text that describes the upload.
            **details: Other fields of `POST /launches`, such as `gpus`, `watch` and `project`.

        Returns:
            The queued run.

        Example:
            run = client.launch("torchrun --nproc-per-node 2 train.py", gpus=2)
        """
        words = command if isinstance(command, str) else [str(word) for word in command]
        request = checked(Launch, {"command": words, "recipe": recipe} | details)
        if not (request.bundle or request.repeat or (recipe and self.get(recipe).code)):
            request.bundle = self._put_bundle(Bundle.around(None), say)
        body = request.model_dump_json(exclude_unset=True).encode()  # unset fields may be inherited
        return Run.model_validate_json(self._post_once("/launches", body))

    def tune(
        self,
        command: Sequence[str] | str | Script,
        space: Mapping[str, Any] | Sequence[str] = (),
        *,
        say: Callable[[str], None] | None = None,
        **details: Any,
    ) -> Run:
        """Start a study that tunes a script or any command by a metric that it logs.

        To tune by the loss instead, `submit` the probe `Tune`.

        Args:
            command: A `Script`, a list of arguments, or one string. Each `{name}` in it is replaced
                by a trial's value of that setting.
            space: The values to try for each setting, as a mapping or as `"name=values"` strings.
            say: Called with a line of text that describes the upload.
            **details: Other fields of `POST /studies`, such as `minimize` and `budget`.

        Returns:
            The study's run. Its trials are its child runs.

        Example:
            study = client.tune("python train.py --lr {lr}", ["lr=log:1e-5..1"], minimize="loss")
        """
        if isinstance(command, Script):
            details["bundle"], command = self.upload(command, say).bundle, command.words
        words = command if isinstance(command, str) else [str(word) for word in command]
        request = checked(CommandStudy, {"command": words, "space": space} | details)
        request.bundle = request.bundle or self._put_bundle(Bundle.around(None), say)
        return Run.model_validate_json(self._post_once("/studies", request))

    def continue_study(self, run_id: str, budget: float | None = None) -> Run:
        """Run more trials of a study that has ended.

        Args:
            run_id: The study's id.
            budget: The new total budget, in full runs. A cancelled study may keep its old one.

        Returns:
            The study's run.

        Example:
            client.continue_study(study.id, budget=40)
        """
        body = checked(Continuation, {"budget": budget})
        response = self._transport.request("POST", run_path(run_id, "/continue"), body)
        return Run.model_validate_json(response.content)

    def rerun(
        self,
        run_id: str,
        *,
        options: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        **details: Any,
    ) -> Run:
        """Queue a probe or a launched command again, with the same code.

        Args:
            run_id: The run to repeat.
            options: The probe's options to change. A launched run has none.
            params: The params to change. A launched run has none.
            **details: Other fields to change, such as `name` and `gpus`.

        Returns:
            The new run.

        Raises:
            ClientError: If the run is a tracked run, a study of a command, or a study's trial.
            OptionError: If a launched run is given options, params or a seed.

        Example:
            again = client.rerun(run.id, options={"steps": 50}, params={"width": 16})
        """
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
        inherited: dict[str, Any] = dict(run.terms) | {
            "name": run.name,
            "project": run.project,
            "tags": run.tags,
            "seed": run.seed,
        }
        return self.submit(
            run.code, probe, params=run.params | dict(params or {}), **inherited | details
        )

    def publish(self, report: Report, **labels: Any) -> Run:
        """Store the report of a local probe on the server, with its secrets masked.

        Args:
            report: A report from `trainprobe.run`.
            **labels: The new run's `name`, `project` and `tags`.

        Returns:
            The new run.

        Example:
            run = client.publish(tp.run(workload, tp.LrRange()), project="demo")
        """
        return self.get(publish(self._transport, report, labels))

    # Following one run

    def get(self, run_id: str) -> Run:
        """Fetch a run's current state, labels, params and latest values.

        Args:
            run_id: The run's id.

        Returns:
            The run.

        Example:
            print(client.get(run.id).state)
        """
        return Run.model_validate_json(self._query(run_path(run_id)))

    def wait(self, run_id: str, timeout: float | None = None) -> Run:
        """Block until a run has ended or is lost.

        Args:
            run_id: The run's id.
            timeout: The maximum wait in seconds. By default there is none.

        Returns:
            The run. A failed run raises nothing, so check its `state`.

        Raises:
            TimeoutError: If the run is still queued or running after `timeout` seconds.

        Example:
            assert client.wait(run.id, timeout=600).state == "succeeded"
        """
        began = time.monotonic()
        while (run := self.get(run_id)).state in ("queued", "running"):
            waited = time.monotonic() - began
            if timeout is not None and waited > timeout:
                raise TimeoutError(f"Run {run_id} is still {run.state} after {timeout:g} s.")
            time.sleep(min(1, 0.05 + waited / 20))
        return run

    def stream(self, run_id: str, after: int = 0) -> Iterator[StreamEvent]:
        """Follow a run's events until it ends, reconnecting for up to two minutes if need be.

        Args:
            run_id: The run's id.
            after: Skip the events up to this cursor, such as a run's `cursor`.

        Returns:
            An iterator that yields each event once, in order.

        Example:
            for event in client.stream(run.id):
                if event.type == "summary":
                    print(event.text)
        """
        return stream_events(self._transport, run_id, after)

    def report(self, run_id: str, *, series: bool = True) -> Report:
        """Fetch a run's report, or as much of it as exists so far.

        Args:
            run_id: The run's id.
            series: Whether to include the points. A long run's report is far smaller without them.

        Returns:
            The report.

        Example:
            losses = client.report(run.id).series["loss"]["value"]
        """
        query = {} if series else {"series": False}
        response = self._transport.request("GET", run_path(run_id, "/report"), params=query)
        return Report.model_validate_json(response.content)

    def write_report(self, run_id: str, file: BinaryIO) -> None:
        """Stream a run's report into a file as JSON, without holding it in memory.

        Args:
            run_id: The run's id.
            file: A file that is open for writing bytes.

        Example:
            with open("report.json", "wb") as file:
                client.write_report(run.id, file)
        """
        self._transport.download(run_path(run_id, "/report"), file)

    def export(self, run_id: str, path: str | os.PathLike[str]) -> None:
        """Save a run as CSV or JSON with every point, or as an HTML page.

        Args:
            run_id: The run's id.
            path: The file to write. Its suffix chooses the format: `.csv`, `.json` or `.html`.

        Raises:
            OptionError: If the path has any other suffix.

        Example:
            client.export(run.id, "run.csv")
        """
        file = Path(path)
        query = {"format": file.suffix.removeprefix(".").lower()}
        if query["format"] not in ("csv", "json", "html"):
            raise OptionError(f"A run is exported as .csv, .json or .html, not as {file.name}.")
        with atomic_write(file) as draft, draft.open("wb") as output:
            self._transport.download(run_path(run_id, "/export"), output, params=query)

    def logs(self, run_id: str) -> str:
        """Fetch what a run has printed.

        Args:
            run_id: The run's id.

        Returns:
            Its standard output and standard error, as one text.

        Example:
            print(client.logs(run.id))
        """
        return self._transport.request("GET", run_path(run_id, "/console")).text

    def link(self, run_id: str) -> str:
        """Build the address of a run's page in the dashboard. No request is sent.

        Args:
            run_id: The run's id.

        Returns:
            The URL.

        Example:
            webbrowser.open(client.link(run.id))
        """
        return self._transport.url + run_path(run_id)

    # Finding runs

    def list(self, *, limit: int = 50, offset: int = 0, **filters: Any) -> RunPage:
        """Fetch one page of runs, by default the newest first.

        Args:
            limit: The maximum number of runs.
            offset: The number of runs to skip.
            **filters: Query parameters of `GET /runs`, such as `q`, `project`, `state` and `sort`.

        Returns:
            A page, with its `runs` and the `total` number that match.

        Example:
            best = client.list(project="demo", sort="min.val/loss").runs[0]
        """
        content = self._query("/runs", limit=limit, offset=offset, **filters)
        return RunPage.model_validate_json(content)

    def table(self, columns: Sequence[str] = ("params.*", "last.*"), **filters: Any) -> _Rows:
        """Fetch every run that matches, as rows for `pandas.DataFrame`.

        Args:
            columns: The columns to include. The default is every param and every metric's last
                value.
            **filters: The same filters as for `list`.

        Returns:
            One flat dict for each run.

        Example:
            frame = pandas.DataFrame(client.table(["params.lr", "min.val/loss"], project="demo"))
        """
        runs: dict[str, Run] = {}  # by id, since a new run shifts the pages
        for offset in itertools.count(0, _LONGEST_PAGE):
            page = self.list(columns=columns, limit=_LONGEST_PAGE, offset=offset, **filters)
            runs |= {run.id: run for run in page.runs}
            if offset + _LONGEST_PAGE >= page.total:
                break
        for note in page.notes:
            warnings.warn(note, stacklevel=2)
        return [run.as_row() for run in runs.values()]

    def columns(self, **filters: Any) -> ColumnChoices:
        """Fetch the names of the params and metrics of the newest runs that match.

        Args:
            **filters: The same filters as for `list`.

        Returns:
            The names in `params` and `metrics`, and a default choice of columns in `usual`.

        Example:
            print(client.columns(project="demo").metrics)
        """
        return ColumnChoices.model_validate_json(self._query("/columns", **filters))

    def groups(
        self, by: str | Sequence[str], *, limit: int = 50, offset: int = 0, **filters: Any
    ) -> GroupPage:
        """Group runs by their params, and summarize each group.

        Args:
            by: The column or columns to group by, such as `"params.lr"`.
            limit: The maximum number of groups.
            offset: The number of groups to skip.
            **filters: The same filters as for `list`. `columns` names what to summarize.

        Returns:
            A page of `groups`. The `cells` of each hold every column's mean and standard deviation.

        Example:
            for group in client.groups("params.lr", columns=["min.val/loss"]).groups:
                print(group.key, group.cells["min.val/loss"].mean)
        """
        content = self._query("/groups", by=by, limit=limit, offset=offset, **filters)
        return GroupPage.model_validate_json(content)

    # Files and media

    def files(self, run_id: str) -> _Files:
        """List a run's files.

        Args:
            run_id: The run's id.

        Returns:
            The files, sorted by path. For an image that was saved at several steps, only the latest
            version is listed.

        Example:
            sizes = {file.path: file.size for file in client.files(run.id)}
        """
        return latest_files(self._transport, run_id)

    def download(
        self,
        run_id: str,
        path: str = "",
        to: str | os.PathLike[str] = ".",
        *,
        force: bool = False,
        on_progress: OnProgress | None = None,
    ) -> Path:
        """Download one of a run's files, one of its folders, or all of its files.

        An interrupted download of a large file resumes where it stopped.

        Args:
            run_id: The run's id.
            path: The file or folder within the run. The default is everything.
            to: The folder to download into. For a single file, it may be the file's new name.
            force: Whether to overwrite local files that differ from the run's.
            on_progress: Called with a `Progress` as the bytes arrive.

        Returns:
            The local path of the file or folder.

        Raises:
            ClientError: If the run has no such path, a file fails its checksum, or a different
                local file is in the way.

        Example:
            weights = torch.load(client.download(run.id, "out/model.pt"))
        """
        return download(self._transport, run_id, path, Path(to), on_progress, force=force)

    def delete_files(self, run_id: str, *paths: str) -> None:
        """Permanently delete some of a run's files.

        Args:
            run_id: The run's id.
            *paths: The files' paths, as `files` lists them.

        Raises:
            ClientError: If any path is not a file of the run. Nothing is deleted then.

        Example:
            client.delete_files(run.id, "out/epoch1.pt", "out/epoch2.pt")
        """
        if unknown := set(paths) - {file.path for file in self.files(run_id)}:
            raise ClientError(f"Run {run_id} has no file `{min(unknown)}`. Nothing was deleted.")
        Uploader(self._transport, run_id).commit(FileChanges(remove=list(paths)))

    def media(self, run_id: str) -> LoggedMedia:
        """List the images, tables and other media that a run has logged.

        Args:
            run_id: The run's id.

        Returns:
            An index by key: `files` has the file of each step, and `histograms` has the number of
            histograms.

        Example:
            steps = [file.step for file in client.media(run.id).files["sample"]]
        """
        return LoggedMedia.model_validate_json(self._query(run_path(run_id, "/media")))

    def read_media(self, run_id: str, file: LoggedFile) -> bytes:
        """Fetch the content of one logged image, table, text or audio clip.

        Args:
            run_id: The run's id.
            file: One of the files that `media` lists.

        Returns:
            The file's bytes.

        Example:
            png = client.read_media(run.id, client.media(run.id).files["sample"][-1])
        """
        return self._query(run_path(run_id, "/file"), path=file.path, version=file.id)

    def histograms(self, run_id: str, key: str) -> Sequence[Histogram]:
        """Fetch the histograms that a run has logged under one key.

        Args:
            run_id: The run's id.
            key: The name under which they were logged.

        Returns:
            At most 200 evenly spaced histograms, in order of step.

        Example:
            last = client.histograms(run.id, "weights")[-1]
            print(last.step, last.counts, last.edges)
        """
        content = self._query(run_path(run_id, "/histograms"), key=key)
        return TypeAdapter(list[Histogram]).validate_json(content)

    # Changing runs

    def cancel(self, run_id: str) -> Run:
        """Ask a run to stop.

        A worker's job stops at its next heartbeat. A tracked run stops being recorded at once, but
        its process keeps running.

        Args:
            run_id: The run's id.

        Returns:
            The run, which may still be running.

        Example:
            client.wait(client.cancel(run.id).id)
        """
        response = self._transport.request("POST", run_path(run_id, "/cancel"))
        return Run.model_validate_json(response.content)

    def cancel_group(self, group: str) -> RunPage:
        """Ask every unfinished run of a group to stop. A member can stop only their own runs.

        Args:
            group: The group's name.

        Returns:
            A page of the runs that were asked to stop. Its `notes` mention any that were not.

        Example:
            client.cancel_group(run.group)
        """
        response = self._transport.request("POST", "/cancellations", json={"group": group})
        return RunPage.model_validate_json(response.content)

    def rename(self, run_id: str, name: str) -> Run:
        """Change a run's name.

        Args:
            run_id: The run's id.
            name: The new name.

        Returns:
            The updated run.

        Example:
            client.rename(run.id, "baseline")
        """
        return self._patch(run_id, name=name)

    def tag(self, run_id: str, *tags: str, remove: bool = False) -> Run:
        """Add tags to a run, or remove them.

        Args:
            run_id: The run's id.
            *tags: The tags.
            remove: Whether to remove the tags instead of adding them.

        Returns:
            The updated run.

        Example:
            client.tag(run.id, "best", "paper")
        """
        return self._patch(run_id, **{"remove_tags" if remove else "add_tags": tags})

    def note(self, run_id: str, text: str) -> Run:
        """Replace a run's note.

        Args:
            run_id: The run's id.
            text: The new note.

        Returns:
            The updated run.

        Example:
            client.note(run.id, "Diverged after the warm-up.")
        """
        return self._patch(run_id, note=text)

    def prioritize(
        self, run_id: str, priority: int | None = None, *, first: bool | None = None
    ) -> Run:
        """Change a run's place in the queue.

        Args:
            run_id: The run's id.
            priority: Among your own queued runs, a higher priority goes first.
            first: Whether the run goes ahead of every user's runs. Only an admin may set it.

        Returns:
            The updated run.

        Example:
            client.prioritize(run.id, 5)
        """
        return self._patch(run_id, priority=priority, first=first)

    def delete(self, run_id: str) -> None:
        """Permanently delete a run that is not running.

        Args:
            run_id: The run's id.

        Example:
            client.delete(run.id)
        """
        self._transport.request("DELETE", run_path(run_id))

    # Requests

    def _make_submission(
        self,
        workload: str | os.PathLike[str] | Script | Code,
        probe: Probe,
        params: Mapping[str, Any] | None,
        details: dict[str, Any],
    ) -> Submission:
        code = workload if isinstance(workload, Code) else self.upload(workload)
        return checked(Submission, dict(code) | details | {"probe": probe, "params": params or {}})

    def _put_bundle(self, bundle: Bundle, say: Callable[[str], None] | None) -> BundleRef:
        """Upload the bundle, unless the server already has it."""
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
        """POST with an idempotency key, so that a retry creates no second run."""
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        return self._transport.request("POST", path, body, headers=headers).content

    def _query(self, path: str, /, **query: Any) -> bytes:
        """GET `path` with the query parameters that are not `None`."""
        given = {name: value for name, value in query.items() if value is not None}
        return self._transport.request("GET", path, params=given).content

    def _patch(self, run_id: str, **changes: Any) -> Run:
        response = self._transport.request("PATCH", run_path(run_id), json=changes)
        return Run.model_validate_json(response.content)
