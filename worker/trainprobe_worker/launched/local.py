"""`trainprobe exec`: runs a command in the user's folder and terminal, as a tracked run."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any, NoReturn

from trainprobe import OptionError, __version__
from trainprobe.commands.console_failure import (
    TAIL_CHARACTERS,
    explain_exit,
    with_last_lines,
)
from trainprobe.commands.crashes import cause_of_exit
from trainprobe.failure import Failure
from trainprobe.hook import channel, ranks
from trainprobe.hook.applying import VARIABLE
from trainprobe.hook.startup import SITE_FOLDER
from trainprobe.redaction import Mask, redact_arguments, secret_values, secrets_in
from trainprobe.reporting.events import Finding
from trainprobe.reporting.wire import storable
from trainprobe.workloads.script import resolve_python
from trainprobe.workspace.workspace import prepend_path
from trainprobe_client.capture.console import ConsoleCap, Lines
from trainprobe_client.capture.provenance import code_state
from trainprobe_client.files.saving import FileSender, outbox_of
from trainprobe_client.gpus import read_gpus
from trainprobe_client.sending.launched import Job
from trainprobe_client.sending.sender import EventSender
from trainprobe_client.sending.spool import Header
from trainprobe_client.tracking import spool_folder
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials, find_credentials
from trainprobe_common.errors import ClientError, NoServer
from trainprobe_common.protocol import AttemptOutcome, SegmentStart
from trainprobe_common.schemas import Overrides, checked, new_run_id
from trainprobe_common.stored_files import NOT_KEPT
from trainprobe_worker.launched.blocks import TrackBlocks
from trainprobe_worker.launched.foreground import Foreground
from trainprobe_worker.launched.gpu_use import GpuSampler
from trainprobe_worker.launched.inbox import Inbox

_EXIT_SECONDS = 5
# A scheduler allows a few minutes to save. A command that outlives a signal by more than this was
# not stopped by it.
_GRACE_SECONDS = 600


def execute(words: list[str], overrides: Overrides, labels: dict[str, Any]) -> int:
    """Run the command, and return its status, which is negative for a signal.

    `labels` holds the run's name, project and the like, and may hold `resume`.
    """
    typed, words = words, words if shutil.which(words[0]) else resolve_python(words)
    if not shutil.which(words[0]):
        hint = " Put `python` before it." if words[0].endswith(".py") else ""
        raise OptionError(f"There is no program `{words[0]}` to run.{hint}")
    variables = os.environ | overrides.variables(os.environ)
    variables["PYTHONPATH"] = prepend_path(SITE_FOLDER, variables.get("PYTHONPATH"))
    if Job.present() or ranks.rank():  # a worker, or the `exec` on rank 0, records the run
        _replace_process(words, variables, overrides)
    server: Credentials | None = None
    remedy = "`trainprobe up` or"
    try:
        server = find_credentials()
    except ClientError as error:  # the training matters more than its record
        if not isinstance(error, NoServer):
            remedy = f"{error} Then"
    run = _LocalRun(_segment_start(typed, overrides, labels), server, words)
    offline = f"run {run.job.run_id} waits on this disk. {remedy} `trainprobe sync` sends it."
    _print_notice(run.job.link if server else offline)
    return run.execute(variables, needs_step=bool(overrides.changes))


def _print_notice(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"trainprobe: {message}", file=sys.stderr, flush=True)


def _replace_process(words: list[str], variables: dict[str, str], overrides: Overrides) -> NoReturn:
    """Replace this process with the command, for a run that something else records."""
    if overrides.changes:
        channel.log_params(
            {"applied": Overrides.from_options(json.loads(variables[VARIABLE])).changes}
        )
        channel.send({"type": "needs_step"})
        channel.flush()
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and `exec` keeps that
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(words[0], words, variables)


def _segment_start(words: list[str], overrides: Overrides, labels: dict[str, Any]) -> SegmentStart:
    command, resume = shlex.join(redact_arguments(words)), labels.get("resume")
    found = {
        "host": socket.gethostname(),
        "command": storable(command[:5000]),
        "trainprobe": __version__,
    }
    fields = {
        "run_id": resume or new_run_id(),
        "id": uuid.uuid4().hex,
        "resumed": bool(resume),
        "began_at": time.time(),
        "params": {"applied": overrides.changes} if overrides.changes else {},
        "environment": found | code_state(Path.cwd()),
    }
    return checked(SegmentStart, fields | {k: v for k, v in labels.items() if k != "resume"})


def _signal_failure(number: signal.Signals) -> Failure:
    return Failure(cause=f"The command was sent {number.name}.")


class _LocalRun:
    def __init__(self, start: SegmentStart, server: Credentials | None, words: list[str]) -> None:
        self._start, self._server, self._words = start, server, words
        token = [server.token] if server else []
        self._mask = Mask([*secret_values(os.environ), *secrets_in(words), *token])
        self._lines, self._cap, self._tail = Lines(), ConsoleCap(), ""
        self._gpus = GpuSampler([gpu.uuid for gpu in read_gpus()], 0)
        self._outbox = outbox_of(spool_folder(), start.run_id)
        self._folder = tempfile.TemporaryDirectory(prefix="trainprobe-")
        self.job = Job(
            run_id=start.run_id,
            link=f"{server.url if server else ''}/runs/{start.run_id}",
            attempt=1,
            socket=f"{self._folder.name}/events",
            outbox=self._outbox.folder,
        )

    def execute(self, variables: dict[str, str], *, needs_step: bool) -> int:
        start, server = self._start, self._server
        transport = Transport(server or Credentials("", ""), timeout=10, retries=0)
        header = Header(url=transport.url, start=start)
        variables |= {
            channel.JOB_VARIABLE: self.job.model_dump_json(),
            "TRAINPROBE_RUN": start.run_id,
        }
        with (
            self._folder,
            Foreground() as command,
            contextlib.closing(EventSender(transport, header, spool_folder())) as sender,
        ):
            files = server and self._send_files(server, sender)
            blocks = TrackBlocks(start.run_id, is_retry=start.resumed)
            inbox = Inbox(Path(self.job.socket), blocks, self._mask, sender.send)
            inbox.flag_status.needs_step = needs_step
            # Flush at once, since SIGKILL may follow.
            command.on_stop = lambda number: sender.flush(_signal_failure(number), 0)
            with contextlib.closing(inbox):
                status = command.run(
                    self._words, variables, lambda text: self._record_output(text, sender)
                )
            self._record_output("", sender, is_last=True)
            outcome = inbox.flag_status.final_outcome(self._outcome(status, command, inbox.failure))
            if not status and outcome.state == "failed" and outcome.failure:
                _print_notice(outcome.failure.cause)
                status = 1
            sender.end(outcome)
            if files:
                sender.wait(_EXIT_SECONDS)
                files.close(_EXIT_SECONDS)
        return status

    def _send_files(self, server: Credentials, sender: EventSender) -> FileSender:
        return FileSender(
            self._outbox,
            Transport(server, retries=0),
            lambda: sender.delivery.run_id,
            lambda why: sender.send(Finding(code=NOT_KEPT, severity="warning", message=why)),
        )

    def _record_output(self, text: str, sender: EventSender, *, is_last: bool = False) -> None:
        self._lines.add(text)
        lines = self._mask.apply(self._lines.take(is_last))
        self._tail = (self._tail + lines)[-TAIL_CHARACTERS:]
        events = [*self._cap.admit(lines), *(self._cap.ending() if is_last else self._gpus.take())]
        for event in events:
            sender.send(event)

    def _outcome(
        self, status: int, command: Foreground, reported: Failure | None
    ) -> AttemptOutcome:
        if command.stopped_by and time.monotonic() - command.stopped_at < _GRACE_SECONDS:
            return AttemptOutcome(state="cancelled", failure=_signal_failure(command.stopped_by))
        if status < 0:
            return AttemptOutcome(
                state="failed", failure=with_last_lines(cause_of_exit(status), self._tail)
            )
        if status:
            return AttemptOutcome(
                state="failed", failure=explain_exit(status, self._tail, reported)
            )
        return AttemptOutcome(state="succeeded")
