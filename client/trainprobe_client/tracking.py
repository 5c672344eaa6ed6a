"""Following a real training run from its own process."""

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
from trainprobe.hook import ranks
from trainprobe.hook.capture.media_log import MediaLog
from trainprobe.redaction import Mask, secret_values
from trainprobe.reporting.events import AnyEvent, Finding, Rows
from trainprobe.reporting.wire import storable
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.exiting import ExitWatch
from trainprobe_client.capture.provenance import provenance
from trainprobe_client.capture.recorder import Recorder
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
# How long a signal's own handler is kept waiting for the server.
_SIGNAL_SECONDS = 1


def spool_folder() -> Path:
    return data_folder() / "spool"


@dataclass(frozen=True, kw_only=True)
class _Plan:
    start: SegmentStart
    #: Whom it reports to: a server, or the worker that launched this process.
    to: Credentials | Job
    mask: Mask
    console: bool
    exit_seconds: float

    def sender(self, **options: Any) -> EventSender | JobSender:
        if isinstance(self.to, Job):
            return JobSender(self.to, self.start)
        header = Header(url=self.to.url, start=self.start)
        return EventSender(
            Transport(self.to, timeout=10, retries=0), header, spool_folder(), **options
        )

    @property
    def outbox(self) -> Outbox:
        if isinstance(self.to, Job):
            return Outbox(self.to.outbox)
        return outbox_of(spool_folder(), self.start.run_id)


class TrackedRun:
    """What `track` gives. On a rank other than 0 it reports only a crash.

    A pickled or copied one keeps its `id` and `link`, and records nothing.
    """

    def __init__(self, run_id: str, link: str, plan: _Plan | None = None) -> None:
        #: Pass it as `resume=` to carry the run on from another process.
        self.id = run_id
        #: The run's page in the dashboard.
        self.link = link
        self._plan, self._pid = plan, os.getpid()
        self._recorder: Recorder | None = None
        self._sender: EventSender | JobSender | None = None
        self._files: SavedFiles | None = None
        self._file_sender: FileSender | None = None
        self._monitors: list[Any] = []
        self._has_finished = False
        self._before_finish: Callable[[BaseException | None], None] = lambda _: None
        if plan and not plan.start.rank:
            self._open(plan)
        self._exit_watch = ExitWatch(self.finish, self._flush) if plan else None

    def _open(self, plan: _Plan) -> None:
        folder, outbox = "", plan.outbox.folder
        if isinstance(job := plan.to, Job):  # its worker records the console and the GPUs
            self._sender = sender = JobSender(job, plan.start)
            self.id = sender.place.run_id
            self.link = job.link.removesuffix(job.run_id) + self.id
            folder = "" if self.id == job.run_id else f"{self.id}/"
            media, is_resumed = MediaLog(outbox, folder), sender.place.resumed
            recorder = Recorder(plan.mask, media, is_resumed=is_resumed, console=False, gpus=False)
            sender.collect = recorder.collect
        else:
            media, is_resumed = MediaLog(outbox), plan.start.resumed
            recorder = Recorder(
                plan.mask, media, is_resumed=is_resumed, console=plan.console, gpus=True
            )
            self._sender = plan.sender(collect=recorder.collect)
        self._recorder = recorder
        self._files = SavedFiles(plan.outbox, lambda: recorder.metrics.present_step, folder)

    def log(
        self, metrics: Mapping[Any, Any], step: Any = None, *, time: float | datetime | None = None
    ) -> None:
        """Record numbers, one-element tensors or media, by default at the step after the last.

        A nested mapping's names are joined with `/`. `time` is when they were measured, if not
        now: a datetime, or seconds since 1970. It waits for neither the network, the disk nor the
        device.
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
        if self._sender and not self._has_finished:
            self._sender.send(Config(params=as_settings(params), environment=environment or {}))

    def save(
        self, path: str | os.PathLike[str], name: str | None = None, *, step: float | None = None
    ) -> None:
        """Keep a file or a folder with the run, as it is now, and again at the end if it changes.

        It is copied at once, and sent in the background. `name` is by default its path from the
        working folder. An image is kept for each `step`, by default the last that was logged.
        """
        self._check_open()
        if self._files:
            self._files.save(Path(path), name, step)
            self._start_sending_files()

    def _start_sending_files(self) -> None:
        plan, sender = self._plan, self._sender
        if plan and isinstance(sender, EventSender) and isinstance(plan.to, Credentials):
            self._file_sender = self._file_sender or FileSender(
                plan.outbox,
                Transport(plan.to, retries=0),
                lambda: sender.delivery.run_id,
                lambda why: sender.send(Finding(code=NOT_KEPT, severity="warning", message=why)),
            )

    def alert(self, message: str) -> None:
        """Send a message to wherever this run's alerts go, and show it on the run's page."""
        self._check_open()
        if self._sender and self._plan:
            text = self._plan.mask.whole(storable(str(message)))[: limits.CAUSE_CHARACTERS]
            self._sender.send(Finding(code=ALERT, severity="note", message=text))

    def watch(self, model: Any, optimizer: Any, **options: Any) -> None:
        """Add each layer's statistics and live findings. `options` are those of `Monitor`."""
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
        """End the run: as failed for an `error`, and as cancelled for Ctrl-C. `with` calls it.

        In a `finally` block, the error is by default the exception that is passing through.
        """
        if not self._has_finished and os.getpid() == self._pid:
            self._before_finish(error)
        plan, watch, self._has_finished = self._plan, self._exit_watch, True
        if plan is None or watch is None:
            return
        try:
            if os.getpid() == self._pid:  # a forked child must not end it
                self._end(plan, watch, error)
        finally:
            self._plan = None
            watch.close()

    def _check_open(self) -> None:
        if self._has_finished:
            raise ClientError(f"Run {self.id} has finished. Go on with track(resume={self.id!r}).")

    def _end(self, plan: _Plan, watch: ExitWatch, error: BaseException | None) -> None:
        outcome = watch.outcome(error)
        if failure := outcome.failure:
            rank = f"Rank {plan.start.rank}: " if plan.start.rank else ""
            failure.cause = rank + plan.mask.whole(failure.cause)
            failure.traceback = plan.mask.whole(failure.traceback)
        if self._recorder:
            self._recorder.close()
        elif outcome.state == "failed":
            self._sender = self._sender or plan.sender()
        while self._monitors:
            with contextlib.suppress(RuntimeError):  # its last step may meet a broken device
                self._monitors.pop().close()
        # After an exception or a signal, a file may be half written.
        if self._files and outcome.state in ("succeeded", "released"):
            self._files.save_changed()
        if sender := self._sender:
            try:
                sender.end(outcome)
                sender.wait(plan.exit_seconds)
                if self._file_sender:
                    self._file_sender.close(plan.exit_seconds)
            finally:
                sender.close()

    def _flush(self, signal: Failure) -> None:
        if self._sender and self._plan:
            signal.traceback = self._plan.mask.whole(signal.traceback)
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
    """Start reporting a run. It returns at once, whether or not the server can be reached.

    `config` is a mapping or any object that holds settings. `recipe` is the id of the checkup
    that the settings came from, `parent` of a run that this one came from, and `resume` of a
    tracked run to carry on. `id` is for a new run, in place of a random one. `console=False`
    leaves out what the process prints. At the end, sending may take `exit_seconds`; what is left
    stays on disk for `trainprobe sync`.

    Inside a launched job the first call reports to that job's run, whose labels stay as they were
    launched. Each further call makes a child of that run.
    """
    began_at, rank = time.time(), ranks.rank()
    try:
        to = (None if url else Job.present()) or find_credentials(url, token)
    except ClientError:
        if not rank:
            raise
        return TrackedRun(resume or "", "")
    if resume and not re.fullmatch(RUN_ID, str(resume)):
        raise OptionError(f"`resume` takes a run's id, as in `run.id`, and {resume!r} is none.")
    secrets, run_id, link = set(secret_values(os.environ)), resume or id or new_run_id(), ""
    if not isinstance(to, Job):  # whose worker says which run this is
        link = f"{to.url}/runs/{run_id}"
        secrets.add(to.token)
    fields = {"name": name, "project": project, "group": group, "tags": tags, "parent": parent}
    fields |= {"run_id": run_id, "id": uuid.uuid4().hex, "recipe": recipe}
    process = {"resumed": bool(resume), "began_at": began_at, "job": ranks.job_name(), "rank": rank}
    found = {
        "params": as_settings(config, secrets),
        "environment": {} if rank else provenance(secrets),
    }
    plan = _Plan(
        start=checked(SegmentStart, fields | process | found),
        to=to,
        mask=Mask(secrets),
        console=console,
        exit_seconds=exit_seconds,
    )
    return TrackedRun(resume or "", "", plan) if rank else TrackedRun(run_id, link, plan)
