"""Sends the hook's messages to the run that `exec` or a worker has started.

Messages go to the run's Unix socket as lines of JSON, and `launched/hook_reader.py` reads them.
Only rank 0 sends, except for failures and steps. Outside a run, nothing is sent. Tensors are read
on a background thread, so `log` never waits for the device.
"""

import atexit
import json
import os
import socket
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from . import cuda_graphs
from .ranks import rank

JOB_VARIABLE = "TRAINPROBE_JOB"
#: The line that asks the reader to answer with one byte.
SYNC = "sync"
_FLUSH_SECONDS, _TIMEOUT_SECONDS = 0.25, 10


def is_reporting() -> bool:
    return bool(os.environ.get(JOB_VARIABLE)) and not rank()


def log(values: Mapping[str, Any], step: float | None = None, *, relative: bool = False) -> None:
    """Log numbers or one-element tensors.

    A `relative` step counts from the step that the run had reached when this process started. With
    no `step`, the values follow the last ones that were logged without a step.
    """
    if is_reporting():
        copies = {
            name: value.detach().clone() if hasattr(value, "detach") else value
            for name, value in values.items()
        }
        log_copies(copies, step, relative)


def log_copies(values: dict[str, Any], step: float | None, relative: bool) -> None:
    """Like `log`, but for a caller that has checked `is_reporting` and will not modify `values`."""
    _connection().add(
        {"type": "log", "values": values, "step": step, "relative": relative, "at": time.time()}
    )


def log_params(values: Mapping[str, Any]) -> None:
    """Add to the run's params. Secrets are masked, and what JSON cannot hold becomes text."""
    _send_and_wait({"type": "params", "values": dict(values)})


def mask_secrets(secrets: Iterable[str]) -> None:
    """Have these values masked in the command's console output."""
    _send_and_wait({"type": "secrets", "values": list(secrets)})


def report_finding(severity: str, code: str, message: str) -> None:
    send({"type": "finding", "severity": severity, "code": code, "message": message})
    flush()


def alert(message: str) -> None:
    report_finding("note", "alert", message)


def report_failure(cause: str) -> None:
    """Fail the run with this cause, whatever the command's status turns out to be."""
    _send_from_any_rank({"type": "failure", "cause": cause})


def report_step() -> None:
    """Report that an optimizer step was seen, which means that the flags were applied."""
    _send_from_any_rank({"type": "stepped"})


def send(message: dict[str, Any]) -> None:
    """Send a job event as JSON, or any other message that `HookReader` accepts."""
    if is_reporting():
        _connection().add(_as_line(message))


def flush() -> None:
    if connection := _connections.get(os.getpid()):
        connection.write()


def _send_and_wait(message: dict[str, Any]) -> None:
    """Return once the message has been read, since the script may print its secrets next."""
    if is_reporting():
        _connection().write_and_wait(_as_line(message))


def _send_from_any_rank(message: dict[str, Any]) -> None:
    if os.environ.get(JOB_VARIABLE):
        _connection().add(message)
        flush()


class _Connection:
    """One process's connection to the run, which buffers messages and writes them in batches."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._messages: deque[dict[str, Any] | str] = deque()
        # Reentrant, because a signal handler may flush in the middle of a write.
        self._lock, self._is_broken = threading.RLock(), False
        self._socket, self._pid = socket.socket(socket.AF_UNIX), os.getpid()
        self._socket.settimeout(_TIMEOUT_SECONDS)
        start = {"run_id": job["run_id"], "id": uuid.uuid4().hex, "resumed": True, "rank": rank()}
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        opening = {"start": start, "restarts": int(restarts) if restarts.isdigit() else 0}
        self._messages.append(opening | {"is_hook": True})
        with suppress(OSError):  # the first write reports the failure
            self._socket.connect(job["socket"])
        self.write()
        cuda_graphs.watch()
        atexit.register(self._at_exit)
        if util := sys.modules.get("multiprocessing.util"):  # its forked children skip `atexit`
            util.Finalize(None, self._at_exit, exitpriority=0)
        self._is_exiting = not threading.main_thread().is_alive()
        if not self._is_exiting:
            threading.Thread(
                target=self._flush_periodically, name="trainprobe_hook", daemon=True
            ).start()

    def add(self, message: dict[str, Any] | str) -> None:
        self._messages.append(message)
        if self._is_exiting:  # logged by an exit handler that runs after ours
            self.write()

    def write(self) -> None:
        with self._lock:
            lines = []
            while self._messages:
                lines.append(_as_line(self._messages.popleft()))
            try:
                if lines and not self._is_broken:
                    self._socket.sendall("".join(lines).encode())
            except OSError as error:
                self._break(error)

    def write_and_wait(self, line: str) -> None:
        """Write ahead of the buffered messages, whose tensors may not be ready."""
        with self._lock:
            try:
                if not self._is_broken:
                    self._socket.sendall(f"{line}{SYNC}\n".encode())
                    with suppress(TimeoutError):
                        self._socket.recv(1)
            except OSError as error:
                self._break(error)

    def _break(self, error: OSError) -> None:
        self._is_broken = True
        print(f"trainprobe no longer records this process: {error}", file=sys.stderr)

    def _flush_periodically(self) -> None:
        while True:
            time.sleep(_FLUSH_SECONDS)
            with cuda_graphs.between_captures() as may_read:
                if may_read:
                    self.write()

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._is_exiting = True
            self.write()


#: Keyed by process id, because a forked child must not write to its parent's socket.
_connections: dict[int, _Connection] = {}


def _connection() -> _Connection:
    if (pid := os.getpid()) not in _connections:
        _connections[pid] = _Connection(json.loads(os.environ[JOB_VARIABLE]))
    return _connections[pid]


def _as_line(message: dict[str, Any] | str) -> str:
    if isinstance(message, str):
        return message
    try:
        return json.dumps(message, default=_to_jsonable, skipkeys=True) + "\n"
    except Exception as error:  # from the value or a broken device; training must go on
        print(f"trainprobe leaves out a `{message['type']}` message: {error}", file=sys.stderr)
        return ""


def _to_jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.to_local().tolist() if hasattr(value, "to_local") else value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)
