"""Supervises a launched command. It may be silent for days, and gets time to save when stopped."""

import contextlib
import ctypes
import random
import signal
import time
from collections.abc import Callable, Iterable
from typing import Any

import psutil

from trainprobe.commands import crashes
from trainprobe.commands.console_failure import (
    TAIL_CHARACTERS,
    explain_exit,
    with_last_lines,
)
from trainprobe.failure import Failure
from trainprobe_client.capture.console import Lines
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_common.schemas import Console
from trainprobe_worker.messages import Message
from trainprobe_worker.outputs.final_upload import ExitRecord
from trainprobe_worker.outputs.open_files import OpenFiles, OpenWrite
from trainprobe_worker.outputs.readiness import SETTLING_SECONDS, is_checkpoint
from trainprobe_worker.process import JobProcess
from trainprobe_worker.supervisor import Supervisor

_SCAN_SECONDS, _FAMILY_REFRESH_SECONDS, _QUICK_TICK_SECONDS = 0.25, 2, 0.01
_BRIEF_WRITE_SECONDS, _FREEZE_SECONDS = 5, 5


class CommandSupervisor(Supervisor):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.on_tick: Callable[[], None] = lambda: None
        self.on_stop: Callable[[], None] = lambda: None
        #: The exception that `track` saw in the command, if any.
        self.reported_failure: Callable[[], Failure | None] = lambda: None
        self.open_files = OpenFiles(str)
        self._exit_record = ExitRecord(was_sudden=False)
        self._family: list[psutil.Process] = []
        self._scanned_at = self._family_refreshed_at = 0.0
        self._lines, self._tail = Lines(), ""

    def run(self, job: JobProcess) -> AttemptOutcome:
        self._began = time.monotonic()
        return super().run(job)

    def scan_open_files(self) -> dict[str, OpenWrite]:
        """Return the files that the job has open for writing. Any thread may call this."""
        return self.open_files.scan(self._refresh_family()) if self._began else {}

    def unfinished_files(self) -> set[str]:
        """Return the files that are open for writing, or whose writer has just died.

        A job can outlive a dead writer, because a launcher gives its other ranks time to exit.
        """
        open_keys = set(self.scan_open_files())
        return open_keys | self.open_files.recently_abandoned(self._settings.save_seconds)

    def exit_record(self, outcome: AttemptOutcome) -> ExitRecord:
        """Return how the command left its files. Call this once its processes are gone."""
        self.open_files.scan([])
        self._exit_record.at, self._exit_record.abandoned = time.time(), self.open_files.abandoned
        self._exit_record.has_succeeded = outcome.state == "succeeded"
        self._exit_record.was_sudden |= not self.open_files.can_see_all
        return self._exit_record

    def _refresh_family(self) -> list[psutil.Process]:
        """List the slot's descendants.

        It adopts orphans, so these include what a shell left behind.
        """
        self._family_refreshed_at = time.monotonic()
        self._family = psutil.Process().children(recursive=True)
        return self._family

    def _forward(self, messages: Iterable[Message | Console]) -> None:
        super()._forward(messages)
        self.on_tick()
        if (now := time.monotonic()) - self._scanned_at > _SCAN_SECONDS:
            self._scanned_at = now
            is_stale = now - self._family_refreshed_at > _FAMILY_REFRESH_SECONDS
            self.open_files.scan(self._refresh_family() if is_stale else self._family)

    def _print(self, text: str) -> None:
        self._lines.add(text)
        self._flush_lines(everything=False)

    def _flush_lines(self, *, everything: bool) -> None:
        if text := self._lines.take(everything):
            self._tail = (self._tail + text)[-TAIL_CHARACTERS:]
            super()._print(text)

    def _last_text(self) -> str:
        self._flush_lines(everything=True)
        return super()._last_text()

    def _check_silence(self) -> None:
        """Never treat a command as hung. Only send on a line that it has left unfinished."""
        self._flush_lines(everything=False)

    def _outcome_of_exit(self, code: int) -> AttemptOutcome:
        if code == 0:
            return AttemptOutcome(state="succeeded")
        if code < 0:
            self._exit_record.was_sudden = True
            return self._failure(crashes.cause_of_exit(code))
        self._flush_lines(everything=True)
        failure = explain_exit(code, self._tail, self.reported_failure())
        return AttemptOutcome(state="failed", failure=failure)

    def _failure(self, cause: str, remedy: str = "") -> AttemptOutcome:
        self._flush_lines(everything=True)
        return AttemptOutcome(state="failed", failure=with_last_lines(cause, self._tail, remedy))

    def _ask_to_stop(self, outcome: AttemptOutcome) -> None:
        """Send SIGTERM between two checkpoint writes, and give the command time to save.

        Only the topmost processes are signalled, because a DataLoader worker that died of the
        signal would break its parent's save. A shell dies without forwarding the signal. Its
        children are then the topmost, and are signalled in turn.
        """
        self.on_stop()
        if self._sender.is_dismissed or not self._job.family():
            return
        deadline = time.monotonic() + self._settings.save_seconds
        being_written = self._freeze_between_writes(self._settings.save_seconds / 4)
        family, signalled, signalled_at = self._job.family(), set[psutil.Process](), time.time()
        while (parents := _parents(family)) and time.monotonic() < deadline:
            pids = {process.pid for process in parents}
            topmost = {each for each, parent in parents.items() if parent not in pids}
            for process in topmost - signalled:
                _terminate(process)
                if not signalled:
                    self._job.signal(signal.SIGCONT)
                    deadline = time.monotonic() + self._settings.save_seconds
                signalled.add(process)
            self._forward(self._job.read(_QUICK_TICK_SECONDS))
            still_open = self.open_files.scan(family)
            if time.time() - signalled_at > SETTLING_SECONDS:
                # A write that goes on after the signal will be finished, or seen to be abandoned.
                being_written = {k: w for k, w in being_written.items() if k not in still_open}
        self._freeze()
        self._exit_record.interrupted = {
            key: each.first_seen for key, each in being_written.items()
        }

    def _freeze_between_writes(self, timeout: float) -> dict[str, OpenWrite]:
        """Freeze the job at a moment when it is writing no checkpoint, or else after `timeout`.

        Returns the files that are still open for writing.
        """
        deadline = time.monotonic() + timeout
        while _is_saving(being_written := self._freeze()) and time.monotonic() < deadline:
            self._job.signal(signal.SIGCONT)
            # At random, or a script that saves in a steady rhythm could be missed each time.
            time.sleep(random.uniform(0, _QUICK_TICK_SECONDS))
            self._forward(self._job.read(0))
        return being_written

    def _freeze(self) -> dict[str, OpenWrite]:
        """Send SIGSTOP, wait until every process has stopped, and return the open files.

        A process stops only after its current system call, which may be truncating the last
        checkpoint.
        """
        self._job.signal(signal.SIGSTOP)
        deadline, family = time.monotonic() + _FREEZE_SECONDS, self._job.family()
        while any(map(_is_running, family)) and time.monotonic() < deadline:
            time.sleep(_QUICK_TICK_SECONDS / 10)
        return self.scan_open_files()


def _terminate(process: psutil.Process) -> None:
    """Send SIGTERM to the main thread, where the system allows that.

    In a stopped process any thread may receive a signal, and Python's main thread would then sleep
    through it.
    """
    if tgkill := getattr(ctypes.CDLL(None), "tgkill", None):
        tgkill(process.pid, process.pid, signal.SIGTERM)
    else:
        with contextlib.suppress(psutil.Error):
            process.terminate()


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False


def _is_saving(open_files: dict[str, OpenWrite]) -> bool:
    """Return whether a checkpoint or a newly opened file is open. Others may never be closed."""
    recently = time.time() - _BRIEF_WRITE_SECONDS
    return any(
        is_checkpoint(k, None) or each.first_seen > recently for k, each in open_files.items()
    )


def _parents(family: list[psutil.Process]) -> dict[psutil.Process, int]:
    """Return the parent's pid for each process that is still alive."""
    found = {}
    for process in family:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found[process] = process.ppid()
    return found
