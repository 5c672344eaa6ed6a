"""Watching a command, which may be silent for days, and gets time to save before it is ended."""

import contextlib
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil

from trainprobe.failure import Failure
from trainprobe_client.capture.console import Lines
from trainprobe_common.protocol import Outcome
from trainprobe_common.schemas import Console
from trainprobe_worker import crashes
from trainprobe_worker.launched.console_failure import (
    TAIL_CHARACTERS,
    explain_exit,
    with_last_lines,
)
from trainprobe_worker.messages import Message
from trainprobe_worker.supervisor import TICK_SECONDS, Supervisor


class CommandSupervisor(Supervisor):
    def __init__(self, *watching: Any) -> None:
        super().__init__(*watching)
        self.on_tick: Callable[[], None] = lambda: None
        #: The exception that `track` saw in the command, if any.
        self.reported: Callable[[], Failure | None] = lambda: None
        #: When a signal that it did not handle ended it, perhaps in the middle of a write.
        self.cut_at: float | None = None
        self._lines, self._tail = Lines(), ""

    @property
    def temporary_folder(self) -> Path:
        return self._job.temporary_folder

    def interruption(self) -> Outcome | None:
        """Before the command has begun: why it should not."""
        return self._outcome()

    def _forward(self, messages: Iterable[Message | Console]) -> None:
        super()._forward(messages)
        self.on_tick()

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
            self.cut_at = time.time()
            return self._stopped(crashes.cause_of_exit(code))
        self._pass_on(everything=True)
        return Outcome(state="failed", failure=explain_exit(code, self._tail, self.reported()))

    def _stopped(self, cause: str, remedy: str = "") -> Outcome:
        self._pass_on(everything=True)
        return Outcome(state="failed", failure=with_last_lines(cause, self._tail, remedy))

    def _ask_to_stop(self, outcome: Outcome) -> None:
        """Only the topmost processes are told: a DataLoader's worker that died of the signal would
        break its parent's save. A shell dies without passing it on, and then its children are."""
        if self._sender.is_dismissed or not (family := self._job.family()):
            return
        told: set[psutil.Process] = set()
        deadline = time.monotonic() + self._settings.save_seconds
        while (parents := _parents(family)) and time.monotonic() < deadline:
            pids = {process.pid for process in parents}
            for process in {each for each, parent in parents.items() if parent not in pids} - told:
                with contextlib.suppress(psutil.Error):
                    process.terminate()
                told.add(process)
                self.cut_at = time.time()
            self._forward(self._job.read(TICK_SECONDS))
        if parents:
            self.cut_at = time.time()
        elif (self._job.exit_code or 0) >= 0:
            self.cut_at = None


def _parents(family: list[psutil.Process]) -> dict[psutil.Process, int]:
    """Of those that are still alive."""
    found = {}
    for process in family:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found[process] = process.ppid()
    return found
