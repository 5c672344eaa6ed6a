"""A slot's main loop: claim a run, execute it, and claim again until none is left."""

import contextlib
import logging
import shutil
import tempfile
import threading
import time
import uuid
from functools import cache
from pathlib import Path

from trainprobe import __version__
from trainprobe.failure import Failure
from trainprobe.hook import sharing
from trainprobe.redaction import Mask
from trainprobe.reporting.events import Progress
from trainprobe.workspace.changes import remove
from trainprobe.workspace.workspace import Workspace
from trainprobe_client.files.downloading import download
from trainprobe_client.sending.delivery import send_abandoned
from trainprobe_client.sending.sender import EventSender
from trainprobe_client.sending.spool import Header
from trainprobe_client.transport import Transport
from trainprobe_common.broker import slot_key
from trainprobe_common.credentials import Credentials, find_credentials
from trainprobe_common.errors import ClientError, Refused, Unreachable
from trainprobe_common.protocol import Assignment, AttemptOutcome, Claim, Segment, Slot
from trainprobe_common.stored_files import parse_file_reference
from trainprobe_worker import job_code, orphans
from trainprobe_worker.devices import unavailable_reason
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.job_folder import JobFolder
from trainprobe_worker.launched.launch import LaunchAttempt
from trainprobe_worker.launched.supervisor import CommandSupervisor
from trainprobe_worker.pool import SlotPlan, command_stop_seconds
from trainprobe_worker.process import JobProcess
from trainprobe_worker.project_environment import BuildFailed
from trainprobe_worker.supervisor import Interrupted, Supervisor, secrets_of

log = logging.getLogger(__name__)
_LAST_SEND_SECONDS = 1.0
_BUILDING = "Building the project's environment"
# The run has been deleted, or has begun another attempt.
_NO_LONGER_WANTED = (401, 404)


class SlotRunner:
    """Runs one slot's jobs. Between runs it keeps a job process waiting, with torch imported."""

    def __init__(self, plan: SlotPlan) -> None:
        settings, device = plan.settings, plan.device
        self.slot = Slot(
            worker=settings.worker_name,
            name=device.slot,
            device=device.description,
            kind=device.kind,
            memory_gb=device.memory_gb,
            queues=settings.queues.replace(",", " ").split(),
        )
        self.stopping = threading.Event()
        self._plan, self._settings = plan, settings
        self._environment = JobEnvironment(settings, device)
        self._transport = Transport(find_credentials(settings.url, settings.token), retries=0)
        self._claim_id = uuid.uuid4().hex
        self._last_claim_error = ""
        self._busy = threading.Lock()
        self._next_recovery = 0.0
        self._spool_folder = settings.home / "spool" / slot_key(self.slot)
        self._has_abandoned, self._has_command = True, False
        orphans.adopt()
        self._job = self._start_job_process()

    def drain(self) -> None:
        """Claim and execute runs until none is left. Calls from several threads take turns."""
        with self._busy:
            self._store_abandoned()
            self._send_abandoned()
            while not self.stopping.is_set() and (assignment := self._claim()):
                self._attempt(assignment)

    def close(self, timeout: float) -> None:
        """Return the run in progress to the queue, and end the job process."""
        self.stopping.set()
        if self._has_command:
            timeout = command_stop_seconds(self._settings)
        if self._busy.acquire(timeout=timeout):
            self._end_job()

    def _store_abandoned(self) -> None:
        """Upload the workspaces that a slot of this machine left without storing them."""
        if time.monotonic() < self._next_recovery:
            return
        for folder in JobFolder.abandoned(self._settings.home):
            if (record := folder.pending) and record.url == self._transport.url:
                try:
                    folder.store(self._transport, record.token)
                except (ClientError, OSError, ValueError) as error:
                    if isinstance(error, Refused) and error.status in _NO_LONGER_WANTED:
                        folder.set_aside(error)
                    elif not isinstance(error, Unreachable) or error.has_answered:
                        self._next_recovery = time.monotonic() + self._settings.output_seconds

    def _send_abandoned(self) -> None:
        """Send the events that this slot had not sent when it was last stopped or killed."""
        if self._has_abandoned:
            results = send_abandoned(self._transport, self._spool_folder).values()
            self._has_abandoned = any(isinstance(each.error, Unreachable) for each in results)

    def _claim(self) -> Assignment | None:
        claim = Claim(
            id=self._claim_id,
            slot=self.slot,
            version=__version__,
            probes=self._plan.probes,
            unavailable=unavailable_reason(self._plan.device, self._settings),
            look_seconds=self._settings.look_seconds,
        )
        try:
            response = self._transport.request("POST", "/claims", claim, timeout=10)
        except ClientError as error:
            if str(error) != self._last_claim_error and not self.stopping.is_set():
                log.warning("%s cannot claim runs. %s", self.slot.name, error)
            self._last_claim_error = str(error)
            return None  # the id stays, in case the claim went through
        self._claim_id, self._last_claim_error = uuid.uuid4().hex, ""
        return Assignment.model_validate_json(response.content) if response.content else None

    def _attempt(self, assignment: Assignment) -> None:
        fields = {"run": assignment.run_id, "slot": self.slot.name}
        log.info("%s took run %s", self.slot.name, assignment.run_id, extra=fields)
        mask = Mask([*self._environment.secrets, *secrets_of(assignment)])
        sender, self._has_command = self._sender_for(assignment), bool(assignment.command)
        sender.delivery.must_be_whole = not self._has_command
        if self._job.exit_code is not None and not assignment.command:
            self._end_job()
            self._job = self._start_job_process()
        folder = JobFolder(self._settings.home, assignment.run_id)
        folder.lock()
        try:
            self._clear(folder, assignment)
            outcome = self._execute(assignment, sender, folder, mask)
        except Unreachable:
            outcome = AttemptOutcome(state="released")
        except Interrupted as interruption:
            outcome = interruption.outcome
        except BuildFailed as error:
            outcome = AttemptOutcome(state="failed", failure=error.failure)
        except Exception as error:  # whatever went wrong, the run must end and the slot go on
            log.exception("Run %s could not be supervised", assignment.run_id)
            cause = f"The worker could not run the job: {error}"
            outcome = AttemptOutcome(state="failed", failure=Failure(cause=cause))
        if failure := outcome.failure:
            failure.cause = mask.apply(_shorten_paths(failure.cause, folder, assignment))
            failure.traceback = mask.apply(_shorten_paths(failure.traceback, folder, assignment))
        self._end_job()
        folder.close()
        sender.end(outcome)
        while not sender.wait(_LAST_SEND_SECONDS) and not self.stopping.is_set():
            pass
        sender.close()
        self._has_command = False
        log.info("%s: run %s %s", self.slot.name, assignment.run_id, outcome.state, extra=fields)
        # Only now: importing torch beside a job would slow it and skew its timings.
        self._job = self._start_job_process()

    def _clear(self, folder: JobFolder, assignment: Assignment) -> None:
        """Empty the run's folder, after storing what the previous attempt left unsent in it."""
        if record := folder.pending:
            if record.attempt == assignment.attempt - 1:
                folder.store(self._transport, assignment.token)
            else:
                folder.set_aside("Another attempt has run since.")
        remove(folder.path)
        folder.path.mkdir(0o711)

    def _sender_for(self, assignment: Assignment) -> EventSender:
        url = self._transport.url
        attempt = Segment(
            run_id=assignment.run_id,
            attempt=assignment.attempt,
            token=assignment.token,
            heartbeat_seconds=assignment.heartbeat_seconds,
            sequence=0,
        )
        return EventSender(
            Transport(Credentials(url, assignment.token), timeout=10, retries=0),
            Header(url=url, start=attempt),
            self._spool_folder,
            flush_seconds=self._settings.flush_seconds,
        )

    def _execute(
        self, assignment: Assignment, sender: EventSender, folder: JobFolder, mask: Mask
    ) -> AttemptOutcome:
        reference = assignment.code.bundle
        bundle = None
        if reference:
            bundle = self._transport.request("GET", f"/bundles/{reference.digest}").content
        temporary = self._job.temporary_folder
        workspace = job_code.prepare_workspace(
            folder.workspace_folder, assignment.code, bundle, self._environment, temporary
        )
        supervisor_arguments = sender, assignment, self._settings, self.stopping, mask
        variables = self._variables(
            workspace, assignment, bundle, sender, Supervisor(*supervisor_arguments)
        )
        if assignment.command:
            self._job.close()
            attempt = Transport(Credentials(self._transport.url, assignment.token), retries=0)
            launch = LaunchAttempt(
                assignment=assignment,
                command=assignment.command,
                plan=self._plan,
                folder=folder,
                workspace=workspace,
                temporary_folder=temporary,
                variables=variables,
                supervisor=CommandSupervisor(*supervisor_arguments),
                sender=sender,
                reader=self._transport,
                writer=attempt,
            )
            with contextlib.closing(attempt):
                return launch.run()
        spec = job_code.probe_spec(workspace, assignment, variables)
        spec.device = "auto" if self.slot.kind == "mps" else self.slot.kind
        spec.share_seconds = self._settings.share_seconds
        if stored := parse_file_reference(spec.probe.get("checkpoint")):
            place = Path(tempfile.mkdtemp(dir=workspace.folder))
            spec.probe["checkpoint"] = str(download(self._transport, *stored, place, sender.send))
        self._environment.grant_to_job_user(workspace.folder)
        self._job.start(spec)
        return Supervisor(*supervisor_arguments).run(self._job)

    def _variables(
        self,
        workspace: Workspace,
        assignment: Assignment,
        bundle: bytes | None,
        sender: EventSender,
        supervisor: Supervisor,
    ) -> dict[str, str]:
        announce = cache(lambda: sender.send(Progress(done=0, total=1, label=_BUILDING)))

        def on_build() -> None:
            announce()
            supervisor.raise_if_interrupted()

        environment = self._environment
        python = job_code.python_variables(workspace, assignment, bundle, environment, on_build)
        gpus = ",".join(self._plan.gpu_uuids(assignment.other_slots))
        slot_variables = {
            "CUDA_VISIBLE_DEVICES": gpus,
            sharing.VARIABLE: gpus,
            "TMPDIR": str(self._job.temporary_folder),
        }
        return environment.variables | python | slot_variables

    def _start_job_process(self) -> JobProcess:
        return JobProcess(self._environment, self._environment.make_temporary_folder())

    def _end_job(self) -> None:
        self._job.close()
        shutil.rmtree(self._job.temporary_folder, ignore_errors=True)


def _shorten_paths(text: str, folder: JobFolder, assignment: Assignment) -> str:
    """Make the project's paths in an error relative, and drop the mirror's prefix from others."""
    tree = f"{folder.workspace_folder}/tree"
    root = f"{job_code.origin_of(assignment.code).root}/"
    return text.replace(tree + root, "").replace(tree, "").replace(f'"{root}', '"')
