"""Watching a command, which may be silent for days, and gets time to save before it is ended."""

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
from trainprobe_common.protocol import Outcome
from trainprobe_common.schemas import Console
from trainprobe_worker.messages import Message
from trainprobe_worker.outputs.ending import Ending
from trainprobe_worker.outputs.open_files import OpenFiles, Write
from trainprobe_worker.outputs.readiness import SETTLING_SECONDS, is_checkpoint
from trainprobe_worker.process import JobProcess
from trainprobe_worker.supervisor import Supervisor

_LOOK_SECONDS, _COUNT_SECONDS, _QUICK_TICK_SECONDS = 0.25, 2, 0.01
_BRIEF_WRITE_SECONDS, _FREEZE_SECONDS = 5, 5


class CommandSupervisor(Supervisor):
    def __init__(self, *watching: Any) -> None:
        super().__init__(*watching)
        self.on_tick: Callable[[], None] = lambda: None
        self.on_stop: Callable[[], None] = lambda: None
        #: The exception that `track` saw in the command, if any.
        self.reported: Callable[[], Failure | None] = lambda: None
        self.open_files = OpenFiles(str)
        self._ending = Ending(was_sudden=False)
        self._family: list[psutil.Process] = []
        self._looked = self._counted = 0.0
        self._lines, self._tail = Lines(), ""

    def run(self, job: JobProcess) -> Outcome:
        self._began = time.monotonic()
        return super().run(job)

    def look_at_files(self) -> dict[str, Write]:
        """Those that the job has open for writing. Any thread may ask."""
        return self.open_files.look(self._count_family()) if self._began else {}

    def unfinished_files(self) -> set[str]:
        """A job may outlive a writer that died: a launcher first gives its other ranks time."""
        open_keys = set(self.look_at_files())
        return open_keys | self.open_files.just_abandoned(self._settings.save_seconds)

    def ending(self, outcome: Outcome) -> Ending:
        """Once its processes are gone."""
        self.open_files.look([])
        self._ending.at, self._ending.abandoned = time.time(), self.open_files.abandoned
        self._ending.has_succeeded = outcome.state == "succeeded"
        self._ending.was_sudden |= not self.open_files.sees_all
        return self._ending

    def _count_family(self) -> list[psutil.Process]:
        """The slot adopts orphans, so these include what a shell has left behind."""
        self._counted, self._family = time.monotonic(), psutil.Process().children(recursive=True)
        return self._family

    def _forward(self, messages: Iterable[Message | Console]) -> None:
        super()._forward(messages)
        self.on_tick()
        if (now := time.monotonic()) - self._looked > _LOOK_SECONDS:
            self._looked = now
            is_stale = now - self._counted > _COUNT_SECONDS
            self.open_files.look(self._count_family() if is_stale else self._family)

    def _print(self, text: str) -> None:
        self._lines.add(text)
        self._pass_on(everything=False)

    def _pass_on(self, *, everything: bool) -> None:
        if text := self._lines.take(everything):
            self._tail = (self._tail + text)[-TAIL_CHARACTERS:]
            super()._print(text)

    def _last_text(self) -> str:
        self._pass_on(everything=True)
        return super()._last_text()

    def _hanging(self) -> None:
        """It never counts as hanging. But a line that it leaves unfinished shows in time."""
        self._pass_on(everything=False)

    def _exited(self, code: int) -> Outcome:
        if code == 0:
            return Outcome(state="succeeded")
        if code < 0:
            self._ending.was_sudden = True
            return self._stopped(crashes.cause_of_exit(code))
        self._pass_on(everything=True)
        return Outcome(state="failed", failure=explain_exit(code, self._tail, self.reported()))

    def _stopped(self, cause: str, remedy: str = "") -> Outcome:
        self._pass_on(everything=True)
        return Outcome(state="failed", failure=with_last_lines(cause, self._tail, remedy))

    def _ask_to_stop(self, outcome: Outcome) -> None:
        """Only the topmost processes are told: a DataLoader's worker that died of the signal would
        break its parent's save. A shell dies without passing it on, and then its children are."""
        self.on_stop()
        if self._sender.is_dismissed or not self._job.family():
            return
        deadline = time.monotonic() + self._settings.save_seconds
        being_written = self._freeze_between_writes(self._settings.save_seconds / 4)
        family, told, told_at = self._job.family(), set[psutil.Process](), time.time()
        while (parents := _parents(family)) and time.monotonic() < deadline:
            pids = {process.pid for process in parents}
            for process in {each for each, parent in parents.items() if parent not in pids} - told:
                _terminate(process)
                if not told:
                    self._job.signal(signal.SIGCONT)
                    deadline = time.monotonic() + self._settings.save_seconds
                told.add(process)
            self._forward(self._job.read(_QUICK_TICK_SECONDS))
            still_open = self.open_files.look(family)
            if time.time() - told_at > SETTLING_SECONDS:
                # A write that goes on after the signal will be finished, or seen to be abandoned.
                being_written = {k: w for k, w in being_written.items() if k not in still_open}
        self._freeze()
        self._ending.interrupted = {key: each.first_seen for key, each in being_written.items()}

    def _freeze_between_writes(self, patience: float) -> dict[str, Write]:
        """Stop the job's processes while no checkpoint is being written, if that comes in time.
        Gives the files that are open all the same."""
        deadline = time.monotonic() + patience
        while _is_saving(being_written := self._freeze()) and time.monotonic() < deadline:
            self._job.signal(signal.SIGCONT)
            # At random, or a script that saves in a steady rhythm could be missed each time.
            time.sleep(random.uniform(0, _QUICK_TICK_SECONDS))
            self._forward(self._job.read(0))
        return being_written

    def _freeze(self) -> dict[str, Write]:
        """A process stops only after its system call, which may be emptying the last checkpoint."""
        self._job.signal(signal.SIGSTOP)
        deadline, family = time.monotonic() + _FREEZE_SECONDS, self._job.family()
        while any(map(_is_moving, family)) and time.monotonic() < deadline:
            time.sleep(_QUICK_TICK_SECONDS / 10)
        return self.look_at_files()


def _terminate(process: psutil.Process) -> None:
    """In a stopped process any thread may take a signal, and Python's main thread would then sleep
    through it. So that thread is named, where the system can."""
    if tgkill := getattr(ctypes.CDLL(None), "tgkill", None):
        tgkill(process.pid, process.pid, signal.SIGTERM)
    else:
        with contextlib.suppress(psutil.Error):
            process.terminate()


def _is_moving(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False


def _is_saving(open_files: dict[str, Write]) -> bool:
    """Any other file that has long been open will not be closed soon."""
    recently = time.time() - _BRIEF_WRITE_SECONDS
    return any(
        is_checkpoint(k, None) or each.first_seen > recently for k, each in open_files.items()
    )


def _parents(family: list[psutil.Process]) -> dict[psutil.Process, int]:
    """Of those that are still alive."""
    found = {}
    for process in family:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found[process] = process.ppid()
    return found
