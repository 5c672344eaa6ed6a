"""One attempt at a launched run: its stored files come back, it runs, and its files are stored."""

import contextlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from trainprobe.reporting.events import Progress
from trainprobe_client.files.downloading import THREADS, download
from trainprobe_client.files.outbox import Outbox
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.sending.launched import JOB_VARIABLE, Job
from trainprobe_client.sending.sender import EventSender
from trainprobe_client.transport import Transport
from trainprobe_common.protocol import Assignment, Command, Outcome
from trainprobe_worker import workspace
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.launched.gpu_use import GpuUse
from trainprobe_worker.launched.inbox import Inbox
from trainprobe_worker.launched.keeper import Keeper
from trainprobe_worker.launched.output import OutputFolder
from trainprobe_worker.launched.supervisor import CommandSupervisor
from trainprobe_worker.messages import CommandSpec
from trainprobe_worker.pool import SlotPlan


class _Interrupted(Exception):
    """Its argument is the outcome."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    assignment: Assignment
    command: Command
    plan: SlotPlan
    supervisor: CommandSupervisor
    sender: EventSender
    #: With the worker's token, and with the attempt's.
    reader: Transport
    writer: Transport

    def run(self, folder: Path, bundle: bytes | None) -> Outcome:
        cwd = workspace.unpack(folder, self.assignment, bundle)
        files = Path(tempfile.mkdtemp(prefix=".files-", dir=folder))
        output, outbox = files / "output", files / "outbox"
        for each in (output, outbox):
            each.mkdir()
        try:
            download(self.reader, self.assignment.run_id, "", output, self._note_download)
        except _Interrupted as interruption:
            outcome: Outcome = interruption.args[0]
            return outcome
        self.sender.send(Progress(done=0, total=1, label="Running"))
        socket = self.supervisor.temporary_folder / "events"
        job = Job(
            run_id=self.assignment.run_id,
            link=f"{self.reader.url}/runs/{self.assignment.run_id}",
            attempt=self.assignment.attempt,
            socket=str(socket),
            outbox=outbox,
        )
        environment = JobEnvironment(self.plan.settings, self.plan.device)
        owner = user.pw_uid if (user := environment.user) else None
        with contextlib.ExitStack() as stack:
            inbox = stack.enter_context(contextlib.closing(Inbox(socket, self.sender.send)))
            self.supervisor.reported = lambda: inbox.failure
            for each in (folder, socket.parent):
                environment.hand_over(each)
            threads = stack.enter_context(ThreadPoolExecutor(THREADS))
            keeper = Keeper(
                OutputFolder(output),
                Outbox(outbox),
                partial(Uploader, self.writer, job.run_id, mapper=threads.map, owner=owner),
                lambda: inbox.step,
                self.sender.send,
                self.plan.settings.output_seconds,
            )
            stack.callback(keeper.close)
            outcome = self._execute(self._spec(job, folder, cwd, output))
            self._store_the_rest(keeper, files)
        return outcome

    @property
    def _gpus(self) -> list[str]:
        names = [self.plan.device.slot, *self.command.other_slots]
        return [each.uuid for each in self.plan.devices if each.slot in names and each.uuid]

    def _note_download(self, progress: Progress) -> None:
        self.sender.send(progress)
        if outcome := self.supervisor.interruption():
            raise _Interrupted(outcome)

    def _spec(self, job: Job, folder: Path, cwd: Path, output: Path) -> CommandSpec:
        words = (workspace.relocated(word, folder, self.assignment) for word in self.command.words)
        return CommandSpec(
            words=[word.replace("{output}", str(output)) for word in words],
            cwd=str(cwd),
            watch=self.command.watch,
            variables={
                JOB_VARIABLE: job.model_dump_json(),
                "TRAINPROBE_OUTPUT": str(output),
                "TRAINPROBE_RUN": job.run_id,
                "TRAINPROBE_ATTEMPT": str(job.attempt),
                "CUDA_VISIBLE_DEVICES": ",".join(self._gpus),
            },
        )

    def _execute(self, spec: CommandSpec) -> Outcome:
        use = GpuUse(self._gpus, self.command.seconds_before)

        def sample() -> None:
            for event in use.take():
                self.sender.send(event)

        self.supervisor.on_tick = sample
        return self.supervisor.run(spec)

    def _store_the_rest(self, keeper: Keeper, files: Path) -> None:
        if self.sender.is_dismissed:  # another attempt has the run now
            return
        self.sender.send(Progress(done=0, total=1, label="Storing its files"))
        if problem := keeper.finish(self.supervisor.cut_at, lambda: self.sender.is_dismissed):
            settings, attempt = self.plan.settings, self.assignment
            kept = settings.home.resolve() / "unsent" / f"{attempt.run_id}-{attempt.attempt}"
            kept.parent.mkdir(exist_ok=True)
            shutil.move(files, kept)
            keeper.warn(f"Its last files stay on {settings.worker_name}, in {kept}. {problem}")
