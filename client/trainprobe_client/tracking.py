"""`track`: record a training run from inside its own process."""

import contextlib
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from typing_extensions import Self

from trainprobe import OptionError
from trainprobe.failure import Failure
from trainprobe.home import data_folder
from trainprobe.hook import channel, ranks
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe.redaction import Mask, secret_values
from trainprobe.reporting.events import AnyEvent, Finding, Rows
from trainprobe.reporting.wire import storable
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.exiting import ExitWatch
from trainprobe_client.capture.provenance import provenance
from trainprobe_client.capture.recorder import RunRecorder
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.saving import FileSender, SavedFiles, outbox_of
from trainprobe_client.sending.launched import Job, JobSender
from trainprobe_client.sending.sender import EventSender
from trainprobe_client.sending.spool import Header
from trainprobe_client.transport import Transport
from trainprobe_common import limits
from trainprobe_common.credentials import Credentials, find_credentials
from trainprobe_common.errors import ClientError
from trainprobe_common.protocol import SegmentStart
from trainprobe_common.schemas import ALERT, RELATIVE_STEP, RUN_ID, Config, checked, new_run_id
from trainprobe_common.stored_files import NOT_KEPT

log = logging.getLogger(__name__)
# How long to wait for the server before the program's own signal handler runs.
_SIGNAL_SECONDS = 1


def spool_folder() -> Path:
    return data_folder() / "spool"


@dataclass(frozen=True, kw_only=True)
class _TrackingSetup:
    """What `track` has resolved from its arguments and the environment."""

    start: SegmentStart
    #: The server to report to, or the job whose worker launched this process.
    destination: Credentials | Job
    #: The values to mask. It grows when a secret is added to the config.
    secrets: set[str]
    console: bool
    exit_seconds: float

    def mask(self, text: str) -> str:
        # Copy the set, since the writer thread calls this while training may add to it.
        return Mask(self.secrets.copy()).apply(text)

    def make_sender(self, **options: Any) -> EventSender | JobSender:
        if isinstance(self.destination, Job):
            return JobSender(self.destination, self.start)
        header = Header(url=self.destination.url, start=self.start)
        return EventSender(
            Transport(self.destination, timeout=10, retries=0), header, spool_folder(), **options
        )

    @property
    def outbox(self) -> Outbox:
        if isinstance(self.destination, Job):
            return Outbox(self.destination.outbox)
        return outbox_of(spool_folder(), self.start.run_id)


class TrackedRun:
    """A run that this process is recording. Create one with `track`.

    On a rank other than 0, it reports only a crash. A pickled or copied `TrackedRun` keeps its `id`
    and `link`, but records nothing. Once the run has finished, `log`, `save` and `alert` raise
    `ClientError`.

    Attributes:
        id: The run's id. Pass it to `track` as `resume` to continue the run from another process.
        link: The address of the run's page in the dashboard.

    Example:
        with track("baseline") as run:
            print(run.link)
            run.log({"loss": 2.3})
    """

    def __init__(self, run_id: str, link: str, setup: _TrackingSetup | None = None) -> None:
        self.id = run_id
        self.link = link
        self._setup, self._pid = setup, os.getpid()
        self._recorder: RunRecorder | None = None
        self._sender: EventSender | JobSender | None = None
        self._files: SavedFiles | None = None
        self._file_sender: FileSender | None = None
        self._monitors: list[Any] = []
        self._has_finished = False
        self._before_finish: Callable[[BaseException | None], None] = lambda _: None
        if setup and not setup.start.rank:
            self._open(setup)
        self._exit_watch = ExitWatch(self.finish, self._flush) if setup else None

    def _open(self, setup: _TrackingSetup) -> None:
        folder, outbox = "", setup.outbox.folder
        if isinstance(job := setup.destination, Job):  # the worker records the console and the GPUs
            self._sender = sender = JobSender(job, setup.start)
            self.id = sender.place.run_id
            self.link = job.link.removesuffix(job.run_id) + self.id
            folder = "" if self.id == job.run_id else f"{self.id}/"
            media, is_resumed = MediaLog(outbox, folder), sender.place.resumed
            recorder = RunRecorder(
                setup.mask, media, is_resumed=is_resumed, console=False, gpus=False
            )
            sender.collect = recorder.collect
        else:
            media, is_resumed = MediaLog(outbox), setup.start.resumed
            recorder = RunRecorder(
                setup.mask, media, is_resumed=is_resumed, console=setup.console, gpus=True
            )
            self._sender = setup.make_sender(collect=recorder.collect)
        self._recorder = recorder
        self._files = SavedFiles(setup.outbox, lambda: recorder.metrics.current_step, folder)

    def log(
        self, metrics: Mapping[Any, Any], step: Any = None, *, time: float | datetime | None = None
    ) -> None:
        """Record metrics or media at one step.

        The values are copied, and the call does not wait for the network, the disk or the GPU. A
        value that cannot be recorded is skipped with one warning.

        Args:
            metrics: Numbers, one-element tensors or media, by name. The names in a nested mapping
                are joined with `/`.
            step: The step. The default is the last logged step plus one.
            time: When the values were measured, as a datetime or as seconds since 1970. The default
                is now.

        Raises:
            OptionError: If `metrics` is not a mapping.

        Example:
            run.log({"loss": loss, "val": {"accuracy": 0.9}}, step=100)
        """
        self._log(metrics, step, time)

    def _log(
        self, metrics: Mapping[Any, Any], step: Any, at: Any = None, *, relative: bool = False
    ) -> None:
        self._check_open()
        if self._recorder and os.getpid() != self._pid:
            self._recorder = None
            log.warning(
                "trainprobe drops what a forked process logs. Log from the one that called track."
            )
        if self._recorder:
            self._recorder.metrics.add(metrics, step, at, relative=relative)
            if self._recorder.media.has_files and not self._file_sender:
                self._start_sending_files()

    def _configure(self, params: Any = None, environment: Any = None) -> None:
        """Add to the config after the start, as `wandb.config.update` does."""
        if self._sender and self._setup and not self._has_finished:
            settings = _record_config(params, self._setup.secrets)
            self._sender.send(Config(params=settings, environment=environment or {}))

    def save(
        self, path: str | os.PathLike[str], name: str | None = None, *, step: float | None = None
    ) -> None:
        """Store a file or a folder with the run.

        It is copied at once and uploaded in the background. If it has changed when the run ends
        without an error, it is saved again.

        Args:
            path: The file or folder.
            name: Its name within the run. The default is its path relative to the working folder,
                or its base name if it lies outside that folder.
            step: The step that it belongs to, by default the last logged one. An image keeps one
                version for each step, and any other file only its latest.

        Raises:
            OptionError: If the path does not exist, or the folder holds too many files.

        Example:
            torch.save(model.state_dict(), "model.pt")
            run.save("model.pt")
        """
        self._check_open()
        if self._files:
            self._files.save(Path(path), name, step)
            self._start_sending_files()

    def _start_sending_files(self) -> None:
        setup, sender = self._setup, self._sender
        if setup and isinstance(sender, EventSender) and isinstance(setup.destination, Credentials):
            self._file_sender = self._file_sender or FileSender(
                setup.outbox,
                Transport(setup.destination, retries=0),
                lambda: sender.delivery.run_id,
                lambda message: sender.send(
                    Finding(code=NOT_KEPT, severity="warning", message=message)
                ),
            )

    def alert(self, message: str) -> None:
        """Show a message on the run's page, and send it to the run's alert destinations.

        Args:
            message: The text. Secrets in it are masked.

        Example:
            run.alert(f"The validation loss rose to {val_loss:.3f}.")
        """
        self._check_open()
        if self._sender and self._setup:
            text = self._setup.mask(storable(str(message)))[: limits.CAUSE_CHARACTERS]
            self._sender.send(Finding(code=ALERT, severity="note", message=text))

    def watch(self, model: Any, optimizer: Any, **options: Any) -> None:
        """Record each layer's statistics during training, and report problems as findings.

        This attaches a `trainprobe.stats.Monitor` until the run ends.

        Args:
            model: The model to watch.
            optimizer: Its optimizer, or a list of optimizers.
            **options: Options of `Monitor`, such as `every`.

        Example:
            run.watch(model, optimizer, every=50)
        """
        if self._has_finished or not (self._recorder and (sender := self._sender)):
            return
        from trainprobe.stats import Monitor

        stage = f"monitor {len(self._monitors) + 1}" if self._monitors else "monitor"
        is_relative = "step" not in options and self._recorder.metrics.is_relative

        def forward(event: AnyEvent) -> None:
            event = event.model_copy(update={"stage": stage})
            if is_relative and isinstance(event, Rows):
                event.numbers[RELATIVE_STEP] = event.numbers.pop("step")
            sender.send(event)

        options.setdefault("step", self._recorder.metrics.next_step)
        self._monitors.append(Monitor(model, optimizer, on_event=forward, **options))

    def finish(self, error: BaseException | None = None) -> None:
        """End the run, and wait up to `exit_seconds` for the server to receive everything.

        Leaving the `with` block calls this, and so does the exit of the process. A second call does
        nothing.

        Args:
            error: The exception that ended training, if any. The run is then `failed`, or
                `cancelled` for Ctrl-C. In a `finally` block, the default is the exception that is
                propagating.

        Example:
            run = track("baseline")
            try:
                train(run)
            finally:
                run.finish()
        """
        if not self._has_finished and os.getpid() == self._pid:
            self._before_finish(error)
        self._has_finished = True
        setup, exit_watch = self._setup, self._exit_watch
        if setup is None or exit_watch is None:
            return
        try:
            if os.getpid() == self._pid:  # a forked child must not end its parent's run
                self._end(setup, exit_watch, error)
        finally:
            self._setup = None
            exit_watch.close()

    def _check_open(self) -> None:
        if self._has_finished:
            raise ClientError(
                f"Run {self.id} has finished. Continue it with track(resume={self.id!r})."
            )

    def _end(
        self, setup: _TrackingSetup, exit_watch: ExitWatch, error: BaseException | None
    ) -> None:
        outcome = exit_watch.outcome(error)
        if failure := outcome.failure:
            rank = f"Rank {setup.start.rank}: " if setup.start.rank else ""
            failure.cause = rank + setup.mask(failure.cause)
            failure.traceback = setup.mask(failure.traceback)
        if self._recorder:
            self._recorder.close()
        elif outcome.state == "failed":
            self._sender = self._sender or setup.make_sender()
        while self._monitors:
            with contextlib.suppress(RuntimeError):  # the last step may hit a broken device
                self._monitors.pop().close()
        # After an exception or a signal, a file may be half written.
        if self._files and outcome.state in ("succeeded", "released"):
            self._files.save_changed()
        if sender := self._sender:
            try:
                sender.end(outcome)
                sender.wait(setup.exit_seconds)
                if self._file_sender:
                    self._file_sender.close(setup.exit_seconds)
            finally:
                sender.close()

    def _flush(self, signal: Failure) -> None:
        if self._sender and self._setup:
            signal.traceback = self._setup.mask(signal.traceback)
            self._sender.flush(signal, _SIGNAL_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.finish(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return TrackedRun, (self.id, self.link)


def track(
    name: str | None = None,
    *,
    project: str | None = None,
    config: Any = None,
    recipe: str | None = None,
    tags: Sequence[str] = (),
    group: str | None = None,
    parent: str | None = None,
    resume: str | None = None,
    id: str | None = None,
    console: bool = True,
    url: str | None = None,
    token: str | None = None,
    exit_seconds: float = 5,
) -> TrackedRun:
    """Start recording a run from this process.

    The call returns at once, even if the server is down. In a distributed job, call it on every
    rank: rank 0 reports, and the others send only a crash.

    Inside a launched job, the first call reports to that job's run, which keeps the labels that it
    was launched with. Each further call creates a child run.

    Args:
        name: The run's name. By default it is shown as its script and a number.
        project: The project to file the run under.
        config: The run's settings, as a mapping or as an object such as an `argparse.Namespace`, a
            dataclass or a Hydra config. Secrets in it are masked.
        recipe: The id of the checkup that advised these settings.
        tags: Tags for the run.
        group: A name shared by runs that are meant to be compared.
        parent: The id of the run that this one derives from, such as the base of a fine-tune.
        resume: The id of a tracked run to continue.
        id: The id for a new run, of 6 to 40 letters and digits. By default it is random.
        console: Whether to record what the process prints.
        url: The server's address. The default is the one that the CLI uses.
        token: An API token. The default is the one that the CLI uses.
        exit_seconds: How long the end of the run may wait for the server. Whatever is still unsent
            stays on disk for `trainprobe sync`.

    Returns:
        The run. Use it as a context manager, or call its `finish`.

    Raises:
        ClientError: If no server or no token is given or configured.
        OptionError: If an id or a label is not valid.

    Example:
        with track("baseline", project="demo", config={"lr": 3e-4}) as run:
            for step, batch in enumerate(loader):
                run.log({"loss": train_step(batch)}, step=step)
    """
    began_at, rank = time.time(), ranks.rank()
    try:
        destination = (None if url else Job.present()) or find_credentials(url, token)
    except ClientError:
        if not rank:
            raise
        return TrackedRun(resume or "", "")
    if resume and not re.fullmatch(RUN_ID, str(resume)):
        raise OptionError(f"`resume` takes a run's id, such as `run.id`, but got {resume!r}.")
    secrets, run_id, link = set(secret_values(os.environ)), resume or id or new_run_id(), ""
    if not isinstance(destination, Job):  # in a job, the worker assigns the run
        link = f"{destination.url}/runs/{run_id}"
        secrets.add(destination.token)
    fields = {"name": name, "project": project, "group": group, "tags": tags, "parent": parent}
    fields |= {"run_id": run_id, "id": uuid.uuid4().hex, "recipe": recipe}
    process = {"resumed": bool(resume), "began_at": began_at, "job": ranks.job_name(), "rank": rank}
    recorded = {
        "params": _record_config(config, secrets),
        "environment": {} if rank else provenance(secrets),
    }
    setup = _TrackingSetup(
        start=checked(SegmentStart, fields | process | recorded),
        destination=destination,
        secrets=secrets,
        console=console,
        exit_seconds=exit_seconds,
    )
    return TrackedRun(resume or "", "", setup) if rank else TrackedRun(run_id, link, setup)


def _record_config(config: Any, secrets: set[str]) -> dict[str, Any]:
    """Convert a config to params, and add its secrets to those that are masked in the console."""
    found: set[str] = set()
    params = as_settings(config, found)
    if found - secrets:
        channel.mask_secrets(found)  # under `exec` or `launch`, another process has the console
    secrets |= found
    return params
