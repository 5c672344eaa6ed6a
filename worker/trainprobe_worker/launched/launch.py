"""One attempt at a launched run: restore its files, run the command, and store the new files."""

import contextlib
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trainprobe.hook.channel import JOB_VARIABLE
from trainprobe.reporting.events import Finding, Progress
from trainprobe.workloads.script import resolve_python
from trainprobe.workspace.workspace import SANDBOX_ARGUMENTS, Workspace
from trainprobe_client.files.downloading import THREADS
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.sending.launched import Job
from trainprobe_client.sending.sender import EventSender
from trainprobe_client.transport import Transport
from trainprobe_common.errors import ClientError, Unreachable
from trainprobe_common.protocol import (
    Assignment,
    AttemptOutcome,
    BatchEvent,
    ChildBatch,
    LaunchedCommand,
)
from trainprobe_common.stored_files import NOT_KEPT
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.job_folder import JobFolder, PendingUpload
from trainprobe_worker.launched.blocks import TrackBlocks
from trainprobe_worker.launched.gpu_use import GpuSampler
from trainprobe_worker.launched.inbox import Inbox
from trainprobe_worker.launched.supervisor import CommandSupervisor
from trainprobe_worker.outputs.final_upload import ExitRecord, upload_remaining
from trainprobe_worker.outputs.open_files import OpenFiles
from trainprobe_worker.outputs.restore import restore
from trainprobe_worker.outputs.store import UNFINISHED, OutputStore
from trainprobe_worker.outputs.sync import OutputSync
from trainprobe_worker.pool import SlotPlan
from trainprobe_worker.process import JobProcess

_RETRY_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class LaunchAttempt:
    assignment: Assignment
    command: LaunchedCommand
    plan: SlotPlan
    folder: JobFolder
    workspace: Workspace
    temporary_folder: Path
    #: The job's environment, which already selects the command's Python and its GPUs.
    variables: dict[str, str]
    supervisor: CommandSupervisor
    sender: EventSender
    #: `reader` uses the worker's token, and `writer` the attempt's.
    reader: Transport
    writer: Transport
    _warned: set[str] = field(default_factory=set)

    def run(self) -> AttemptOutcome:
        store = OutputStore(self.workspace, self.reader, self.assignment.run_id)
        if store.manifest.has_succeeded:
            return AttemptOutcome(state="succeeded")
        restore(store, self.reader, self.assignment.run_id, self._on_download_progress)
        with ThreadPoolExecutor(THREADS) as threads:
            run_id, owner = self.assignment.run_id, self._environment.identity.get("user")
            uploader = partial(Uploader, self.writer, run_id, mapper=threads.map, owner=owner)
            return self._run_and_store(store, uploader)

    def _run_and_store(
        self, store: OutputStore, uploader: Callable[[], Uploader]
    ) -> AttemptOutcome:
        self.folder.outbox.folder.mkdir()
        self._mark_pending(ExitRecord())
        self.supervisor.open_files = OpenFiles(store.changes.key_of)
        sync = OutputSync(
            store,
            self.folder.outbox,
            self.folder.path / "staging",
            uploader=uploader,
            open_keys=self.supervisor.unfinished_files,
            warn=self._warn_about_delay,
            interval=self.plan.settings.output_seconds,
        )
        try:
            outcome = self._execute(store, sync)
            self._mark_pending(ending := self.supervisor.exit_record(outcome))
        finally:
            sync.stop()

        def upload() -> list[str]:
            steps, outbox = sync.steps.step_at, self.folder.outbox
            return upload_remaining(store, uploader(), outbox, ending, steps, sync.versions)

        self._upload_with_retries(upload)
        return outcome

    def _execute(self, store: OutputStore, sync: OutputSync) -> AttemptOutcome:
        def forward(event: BatchEvent) -> None:
            store.protect_saved |= isinstance(event, ChildBatch)
            sync.steps.record(event)
            self.sender.send(event)

        gpus = GpuSampler(
            self.plan.gpu_uuids(self.assignment.other_slots), self.command.seconds_before
        )

        def sample() -> None:
            for event in gpus.take():
                self.sender.send(event)

        socket = self.temporary_folder / "events"
        run_id, is_retry = self.assignment.run_id, self.assignment.attempt > 1
        blocks = TrackBlocks(run_id, is_retry=is_retry, children=self.command.children)
        with contextlib.closing(Inbox(socket, blocks, self.supervisor.mask, forward)) as inbox:
            for each in (self.workspace.folder, self.temporary_folder):
                self._environment.grant_to_job_user(each)
            self.supervisor.reported_failure = lambda: inbox.failure
            self.supervisor.on_tick = sample
            # Only the command's exit shows which files are complete.
            self.supervisor.on_stop = sync.stopped.set
            self.sender.send(Progress(done=0, total=1, label="Running"))
            arguments, variables = [*SANDBOX_ARGUMENTS, *self._words], self._variables(socket)
            job = JobProcess(self._environment, self.temporary_folder, arguments, variables)
            inbox.flag_status.needs_step |= bool(self.command.overrides.changes)
            with contextlib.closing(job):
                outcome = self.supervisor.run(job)
        return inbox.flag_status.final_outcome(outcome)

    @property
    def _environment(self) -> JobEnvironment:
        return JobEnvironment(self.plan.settings, self.plan.device)

    @property
    def _words(self) -> list[str]:
        output = str(self.workspace.output)
        words = [
            self.workspace.relocate(word).replace("{output}", output) for word in self.command.words
        ]
        if words[0] == "trainprobe":  # as in advised commands; it may not be on the job's PATH
            return [sys.executable, "-P", "-m", "trainprobe_cli", *words[1:]]
        if words[0] in ("python", "python3") and self.variables["PATH"] == self._environment.path:
            return [self._environment.python, *words[1:]]  # its file may have another name
        return resolve_python(words, path=self.variables["PATH"])

    def _variables(self, socket: Path) -> dict[str, str]:
        run_id, inherited = self.assignment.run_id, dict(self.variables)
        job = Job(
            run_id=run_id,
            link=f"{self.reader.url}/runs/{run_id}",
            attempt=self.assignment.attempt,
            socket=str(socket),
            outbox=self.folder.outbox.folder,
        )
        return (
            inherited
            | self.workspace.variables(inherited)
            | self.command.overrides.variables({})
            | {
                JOB_VARIABLE: job.model_dump_json(),
                "TRAINPROBE_OUTPUT": str(self.workspace.output),
                "TRAINPROBE_RUN": run_id,
                "TRAINPROBE_ATTEMPT": str(job.attempt),
                "PYTHONUNBUFFERED": "1",
                # torchrun would kill its ranks after 30 s. The supervisor decides when time is up.
                "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(round(self.plan.settings.save_seconds) + 10),
            }
        )

    def _on_download_progress(self, progress: Progress) -> None:
        self.sender.send(progress)
        self.supervisor.raise_if_interrupted()

    def _mark_pending(self, ending: ExitRecord) -> None:
        record = PendingUpload(
            url=self.reader.url,
            attempt=self.assignment.attempt,
            token=self.assignment.token,
            project=self.workspace.project,
            cwd=self.workspace.cwd,
            owner=self._environment.identity.get("user"),
            ending=ending,
        )
        self.folder.mark_pending(record)

    def _upload_with_retries(self, upload: Callable[[], list[str]]) -> None:
        """Upload the last files, retrying while the server is down or full, until a cancel."""
        self.sender.send(Progress(done=0, total=1, label="Storing its files"))
        while True:
            try:
                unfinished = upload()
                break
            except (ClientError, OSError, ValueError) as error:
                is_unwanted = self.sender.is_dismissed or self.sender.delivery.receipt.cancel
                if is_unwanted or not isinstance(error, Unreachable):
                    place = f"{self.plan.settings.worker_name}, in {self.workspace.folder}"
                    return self._warn(
                        f"Some files are still on {place}, to be stored later. {error}"
                    )
                self._warn_about_delay(error)
            time.sleep(_RETRY_SECONDS)
        self.folder.mark_stored()
        if unfinished:
            self._warn(
                f"Attempt {self.assignment.attempt} ended while it was writing "
                f"{', '.join(unfinished[:3])}. Any earlier stored version was kept. To fetch the "
                f"partial files, run `trainprobe download {self.assignment.run_id} {UNFINISHED}`."
            )
        return None

    def _warn_about_delay(self, error: Exception) -> None:
        """Warn that an upload failed, unless the server is unreachable, as during a restart."""
        if not isinstance(error, Unreachable) or error.has_answered:
            message = f"Files stay on the worker until they can be stored. {error}"
            self._warn(message, type(error).__name__)

    def _warn(self, message: str, kind: str | None = None) -> None:
        if (kind or message) not in self._warned:
            self._warned.add(kind or message)
            self.sender.send(Finding(code=NOT_KEPT, severity="warning", message=message))
