"""Supervises one job process: forwards its events, enforces its limits, and decides its outcome."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterable

from trainprobe.commands import crashes
from trainprobe.failure import Failure
from trainprobe.redaction import Mask, redact, secrets_in
from trainprobe.reporting.events import Rows
from trainprobe_client.capture.console import ConsoleCap
from trainprobe_client.sending.sender import EventSender
from trainprobe_client.transport import run_path
from trainprobe_common.errors import ClientError
from trainprobe_common.protocol import Assignment, AttemptOutcome
from trainprobe_common.schemas import Console
from trainprobe_worker.messages import Done, Message, Ready, ServerRequest
from trainprobe_worker.process import JobProcess
from trainprobe_worker.settings import WorkerSettings

_MEMORY_CHECK_SECONDS = 0.25
_TICK_SECONDS = 0.05


class Interrupted(Exception):
    """A job was stopped while the worker prepared it."""

    def __init__(self, outcome: AttemptOutcome) -> None:
        self.outcome = outcome


class Supervisor:
    _job: JobProcess

    def __init__(
        self,
        sender: EventSender,
        assignment: Assignment,
        settings: WorkerSettings,
        stopping: threading.Event,
        mask: Mask,
    ) -> None:
        self._sender, self._assignment = sender, assignment
        self._has_secrets = bool(secrets_of(assignment))
        self._settings, self._stopping = settings, stopping
        self.mask, self._console = mask, ConsoleCap()
        self._done: Done | None = None
        # Both clocks start when the job is ready: importing torch is not the user's time.
        self._began: float | None = None
        self._last_message_at = self._memory_checked_at = 0.0

    def interruption(self) -> AttemptOutcome | None:
        """Return the outcome if the job has been cancelled or must go back to the queue."""
        delivery = self._sender.delivery
        if delivery.receipt.cancel:
            return AttemptOutcome(state="cancelled")
        if self._stopping.is_set() or self._sender.is_dismissed or delivery.receipt.release:
            return AttemptOutcome(state="released")
        if delivery.refusal and delivery.must_be_whole:
            return _failed(Failure(cause=delivery.refusal))
        return None

    def raise_if_interrupted(self) -> None:
        if outcome := self.interruption():
            raise Interrupted(outcome)

    def run(self, job: JobProcess) -> AttemptOutcome:
        self._job = job
        while (outcome := self._outcome()) is None:
            self._forward(self._job.read(_TICK_SECONDS))
        self._ask_to_stop(outcome)
        self._job.signal(signal.SIGKILL)
        self._forward(self._job.read_rest())
        for piece in self._console.admit(self._last_text()) + self._console.ending():
            self._sender.send(piece)
        return outcome

    def _forward(self, messages: Iterable[Message | Console]) -> None:
        for message in messages:
            self._last_message_at = time.monotonic()
            if isinstance(message, Ready):
                self._began = self._last_message_at
            elif isinstance(message, Done):
                self._done = message
            elif isinstance(message, ServerRequest):  # a slow server must not block supervision
                threading.Thread(target=self._relay, args=[message], daemon=True).start()
            elif isinstance(message, Console):
                self._print(message.text)
            elif self._has_secrets and not isinstance(message, Rows):
                self._sender.send(message.model_validate(self.mask.json(message.model_dump())))
            else:
                self._sender.send(message)

    def _relay(self, request: ServerRequest) -> None:
        """Relay a request to the server. The job gets an empty line if there is no response."""
        assignment, reply = self._assignment, b""
        path = run_path(assignment.run_id, f"/attempts/{assignment.attempt}/{request.action}")
        try:
            # RuntimeError: the transport is closed.
            with contextlib.suppress(ClientError, RuntimeError):
                reply = self._sender.transport.request("POST", path, request.body.encode()).content
        finally:
            self._job.send_line(reply)

    def _print(self, text: str) -> None:
        for piece in self._console.admit(self.mask.feed(text)):
            self._sender.send(piece)

    def _last_text(self) -> str:
        return self.mask.flush()

    def _outcome(self) -> AttemptOutcome | None:
        """Return the attempt's outcome, or `None` while it should keep running."""
        exit_code = self._job.exit_code
        if exit_code is not None:
            self._forward(self._job.read_rest())
        if self._done:
            return (
                _failed(self._done.failure)
                if self._done.failure
                else AttemptOutcome(state="succeeded")
            )
        if exit_code is not None:
            return self._outcome_of_exit(exit_code)
        return self.interruption() or self._check_limits() or self._check_silence()

    def _outcome_of_exit(self, code: int) -> AttemptOutcome:
        return self._failure(crashes.cause_of_exit(code))

    def _check_limits(self) -> AttemptOutcome | None:
        if self._began is None:
            return None
        now, time_limit = time.monotonic(), self._assignment.terms.time_limit
        memory_limit = self._assignment.terms.memory_limit
        if memory_limit and now - self._memory_checked_at > _MEMORY_CHECK_SECONDS:
            self._memory_checked_at = now
            if (used := self._job.memory_gb()) > memory_limit:
                return self._failure(
                    f"The job used {used:.1f} GB of memory, past its limit of {memory_limit:g} GB",
                    "Raise --memory-limit, or load less at a time.",
                )
        if time_limit and now - self._began > time_limit:
            return self._failure(
                f"The job passed its time limit of {time_limit:g} s",
                "Raise --time-limit, or ask for fewer steps.",
            )
        return None

    def _check_silence(self) -> AttemptOutcome | None:
        silence = time.monotonic() - self._last_message_at
        if self._began and silence > self._settings.silence_seconds:
            return self._failure(
                f"The job was silent for {self._settings.silence_seconds:g} s and seems to hang",
                "If it is only slow, print progress, or raise TRAINPROBE_SILENCE_SECONDS.",
            )
        return None

    def _failure(self, cause: str, remedy: str = "") -> AttemptOutcome:
        return _failed(crashes.with_stack(cause, self._job.stack(), remedy))

    def _ask_to_stop(self, outcome: AttemptOutcome) -> None:
        if outcome.state != "cancelled":
            return
        self._job.signal(signal.SIGTERM)
        deadline = time.monotonic() + self._settings.kill_seconds
        while self._job.exit_code is None and time.monotonic() < deadline:
            if self._stopping.is_set():
                return
            self._forward(self._job.read(_TICK_SECONDS))


def secrets_of(assignment: Assignment) -> set[str]:
    """Return the secrets in a run's params, and in its command's or script's arguments."""
    script, command = assignment.code.script, assignment.command
    secrets = secrets_in(command.words if command else script.words if script else [])
    redact(assignment.params, secrets)
    return secrets


def _failed(failure: Failure) -> AttemptOutcome:
    return AttemptOutcome(state="failed", failure=failure)
