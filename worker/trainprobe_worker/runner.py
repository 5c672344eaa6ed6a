"""A slot's work: claim a run, see it through, and claim again until none is left."""

import logging
import os
import shutil
import tempfile
import threading
import uuid
from pathlib import Path

from trainprobe import __version__
from trainprobe.failure import Failure
from trainprobe_client.transport import Transport
from trainprobe_common.broker import slot_key
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError, Unreachable
from trainprobe_common.protocol import Assignment, Claim, Outcome, Slot
from trainprobe_worker import workspace
from trainprobe_worker.console import Mask
from trainprobe_worker.devices import outside_use
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.pool import SlotPlan
from trainprobe_worker.process import JobProcess
from trainprobe_worker.supervisor import Supervisor
from trainprobe_worker.uplink import Uplink

log = logging.getLogger(__name__)
_LAST_SEND_SECONDS = 1.0


class Runner:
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
        self._complaint = ""
        self._busy = threading.Lock()
        self._folder = settings.home.resolve() / "jobs" / slot_key(self.slot)
        shutil.rmtree(self._folder, ignore_errors=True)  # what a killed worker left
        self._folder.mkdir(parents=True, exist_ok=True)
        self._spare = JobProcess(self._environment)

    def drain(self) -> None:
        """Notifications and the idle timer both call this; they take turns."""
        with self._busy:
            while not self.stopping.is_set() and (assignment := self._claim()):
                self._attempt(assignment)

    def close(self, timeout: float) -> None:
        """Hand back the run in progress, and end the waiting job process."""
        self.stopping.set()
        if self._busy.acquire(timeout=timeout):
            self._spare.close()

    def _claim(self) -> Assignment | None:
        claim = Claim(
            id=self._claim_id,
            slot=self.slot,
            version=__version__,
            probes=self._plan.probes,
            unavailable=outside_use(self._plan.device, self._settings),
            look_seconds=self._settings.look_seconds,
        )
        try:
            answer = self._transport.request("POST", "/claims", claim, timeout=10)
        except ClientError as error:
            if str(error) != self._complaint and not self.stopping.is_set():
                log.warning("%s cannot claim runs. %s", self.slot.name, error)
            self._complaint = str(error)
            return None  # the id stays, in case the claim went through
        self._claim_id, self._complaint = uuid.uuid4().hex, ""
        return Assignment.model_validate_json(answer.content) if answer.content else None

    def _attempt(self, assignment: Assignment) -> None:
        fields = {"run": assignment.run_id, "slot": self.slot.name}
        log.info("%s took run %s", self.slot.name, assignment.run_id, extra=fields)
        mask = Mask(self._environment.secrets)
        uplink = Uplink(self._transport.url, assignment, self._settings.flush_seconds)
        if self._spare.exit_code is not None:
            self._replace_spare()
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        try:
            outcome = self._execute(assignment, uplink, folder, mask)
        except Unreachable:
            outcome = Outcome(state="released")
        except Exception as error:  # whatever went wrong, the run must end and the slot go on
            log.exception("Run %s could not be supervised", assignment.run_id)
            cause = f"The worker could not run the job: {error}"
            outcome = Outcome(state="failed", failure=Failure(cause=cause))
        if failure := outcome.failure:
            unpacked = f"{workspace.project_folder(folder, assignment)}{os.sep}"
            failure.cause = mask.whole(failure.cause.replace(unpacked, ""))
            failure.traceback = mask.whole(failure.traceback.replace(unpacked, ""))
        uplink.end(outcome)
        while not uplink.wait(_LAST_SEND_SECONDS) and not self.stopping.is_set():
            pass
        log.info("%s: run %s %s", self.slot.name, assignment.run_id, outcome.state, extra=fields)
        self._replace_spare()
        shutil.rmtree(folder, ignore_errors=True)

    def _execute(self, assignment: Assignment, uplink: Uplink, folder: Path, mask: Mask) -> Outcome:
        reference = assignment.code.bundle
        bundle = None
        if reference:
            bundle = self._transport.request("GET", f"/bundles/{reference.digest}").content
        spec = workspace.prepare(folder, assignment, bundle)
        spec.device = "auto" if self.slot.kind == "mps" else self.slot.kind
        self._environment.hand_over(folder)
        return Supervisor(self._spare, uplink, assignment, self._settings, self.stopping, mask).run(
            spec
        )

    def _replace_spare(self) -> None:
        """Only between runs: importing torch beside a job would slow it and skew its timings."""
        self._spare.close()
        self._spare = JobProcess(self._environment)
