"""The probe's end of the sockets to a command's ranks. `loop/link.py` is the other end."""

import io
import os
import pickle
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NoReturn, Protocol

import psutil

from trainprobe.commands.crashes import with_stack
from trainprobe.errors import ProbeError, ScriptError, WorkloadError
from trainprobe.remote import Remote
from trainprobe.words import duration

#: The environment variable that sets how long ranks may be silent before they count as hung.
HANG_SECONDS_VARIABLE = "TRAINPROBE_HANG_SECONDS"
_DEFAULT_HANG_SECONDS = 900.0
# When one rank raises, the others have this many seconds to raise too.
_GRACE_SECONDS = 5.0
_POLL_SECONDS = 0.2
#: A kind and its content. `loop/link.py` lists the kinds.
Message = tuple[str, Any]


class RunningCommand(Protocol):
    """What `RankConnections` needs of the command's process."""

    def has_exited(self) -> bool: ...

    def on_training(self) -> None: ...

    def explain_end(self, rank: int | None) -> ProbeError: ...


class RankConnections:
    """Makes each of the probe's calls on all ranks.

    An error that all ranks raise is passed on, and calls can continue. After any other failure,
    every call raises.
    """

    def __init__(self, address: Path, command: RunningCommand) -> None:
        #: How many of the script's first steps rank 0 has taken.
        self.steps = 0
        self.count: int | None = None
        self.processes: dict[int, int] = {}
        self.has_ended = False
        self._address, self._command = address, command
        self._connections: dict[Connection, int] = {}
        self._listener = socket.create_server(str(address), family=socket.AF_UNIX)
        self._number = 0
        self._released: list[int] = []
        self._failure: BaseException = ProbeError("The command has been ended.")

    def root(self) -> Any:
        """Wait until the ranks are ready for calls, and return a handle to their `Inspection`."""
        return self._result(lambda: None)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._number += 1
        released, self._released = self._released, []
        writer = pickle.Pickler(message := io.BytesIO(), protocol=5)
        writer.persistent_id = _number_of  # type: ignore[method-assign]
        writer.dump((self._number, released, function, args, kwargs))
        return self._result(lambda: self._send_to_all(message.getvalue()))

    def release(self, number: int) -> None:
        """Let the ranks drop a remote object. They learn of it with the next call."""
        self._released.append(number)

    def close(self) -> None:
        self.has_ended = True
        self._listener.close()
        for connection in self._connections:
            connection.close()

    def _result(self, send: Callable[[], None]) -> Any:
        if self.has_ended:
            raise self._failure
        try:
            send()
            kind, content = self._await_answers()
        except BaseException as error:  # after Ctrl-C too, an answer may be half read
            self.has_ended, self._failure = True, error
            raise
        if kind == "error":
            raise content
        return content if kind == "value" else Remote(self, self._number, content)

    def _await_answers(self) -> Message:
        """Wait until all ranks have answered, and return rank 0's answer.

        Meanwhile, relay the values that they gather from each other.
        """
        answers: dict[int, Message] = {}
        received_at = time.monotonic()
        while True:
            for rank, (kind, content) in self._receive():
                received_at = time.monotonic()
                self.steps += kind == "step" and not rank
                if kind not in ("hello", "step", "alive"):
                    answers[rank] = kind, content
            kinds = {kind for kind, _ in answers.values()}
            silence = time.monotonic() - received_at
            if len(answers) == self.count and kinds == {"gather"}:
                self._send_to_all(pickle.dumps([answers.pop(rank)[1] for rank in sorted(answers)]))
            elif len(answers) == self.count and (len(kinds) == 1 or kinds <= {"value", "remote"}):
                return answers[0]
            elif len(answers) == self.count or ("error" in kinds and silence > _GRACE_SECONDS):
                self._raise_disagreement(answers)
            elif (self.count or 1) > 1 and silence > (limit := _hang_seconds()):
                self._raise_hang(answers, limit)

    def _receive(self) -> list[tuple[int, Message]]:
        are_all_connected = len(self.processes) == self.count
        if are_all_connected and self.count == 1:
            ready: list[Any] = list(self._connections)
        else:
            ready = wait(
                [*self._connections, *[self._listener] * (not are_all_connected)], _POLL_SECONDS
            )
        if not ready and self._command.has_exited():
            raise self._command.explain_end(None)
        if self._listener in ready:
            return [self._register(Connection(self._listener.accept()[0].detach()))]
        return [(self._connections[each], self._read(each)) for each in ready]

    def _read(self, connection: Connection) -> Message:
        try:
            return pickle.loads(connection.recv_bytes())  # type: ignore[no-any-return]
        except (EOFError, OSError):
            raise self._command.explain_end(self._connections.get(connection)) from None

    def _register(self, connection: Connection) -> tuple[int, Message]:
        """Register a rank that has connected, and send it its share of the free memory."""
        _, (rank, count, process) = message = self._read(connection)
        if rank in self.processes or self.count not in (None, count):
            connection.close()
            raise WorkloadError(
                "The command trains in several processes that are not ranks of one run. Probe one "
                "of those runs by itself."
            )
        self.count, self.processes[rank], self._connections[connection] = count, process, rank
        connection.send(psutil.virtual_memory().available // count)
        if len(self.processes) == count:
            self._command.on_training()
        return rank, message

    def _send_to_all(self, message: bytes) -> None:
        for connection in self._connections:
            with suppress(OSError):  # the next read reports the failure
                connection.send_bytes(message)

    def _raise_disagreement(self, answers: dict[int, Message]) -> NoReturn:
        """Raise the first error that a rank sent, or else report that the ranks disagree."""
        for rank, (kind, error) in answers.items():  # in the order in which they came
            if kind == "error" and isinstance(error, ScriptError):
                raise WorkloadError(f"Rank {rank} raised {error}") from error
            if kind == "error":
                raise error
        raise WorkloadError(
            "The ranks fell out of step: they make different numbers of passes on the same call. "
            "Give each rank as many batches, and let all of them run the same code in a step."
        )

    def _raise_hang(self, answers: dict[int, Message], limit: float) -> NoReturn:
        """Raise with the stack of the first rank that is not waiting for the others."""
        rank = min(set(range(self.count or 0)) - answers.keys())
        stack = ""
        if rank in self.processes:
            os.kill(self.processes[rank], signal.SIGUSR1)
            time.sleep(_POLL_SECONDS)
            stack = Path(f"{self._address}.{rank}").read_text(errors="replace")
        who = f"Rank {rank} has" if answers or not stack else "All ranks have"
        remedy = f"If a step can take that long, raise {HANG_SECONDS_VARIABLE}."
        failure = with_stack(f"{who} hung for {duration(limit)}", stack, remedy)
        raise WorkloadError(failure.cause) from ScriptError(failure.cause, failure.traceback)


def _number_of(value: object) -> int | None:
    return value._number if type(value) is Remote else None


def _hang_seconds() -> float:
    try:
        return float(os.environ.get(HANG_SECONDS_VARIABLE) or _DEFAULT_HANG_SECONDS)
    except ValueError:
        raise ProbeError(
            f"{HANG_SECONDS_VARIABLE} must be a number, not {os.environ[HANG_SECONDS_VARIABLE]!r}."
        ) from None
