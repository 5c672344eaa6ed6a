"""How the hook reports to the run that `exec` or a worker has started.

Messages go as lines of JSON to the run's socket, where `launched/hooked.py` reads them. Only rank 0
reports, except for `fail` and `stepped`. Outside a run, nothing is sent. `log` waits for no device.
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
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from . import cuda_graphs
from .ranks import rank

JOB_VARIABLE = "TRAINPROBE_JOB"
_FLUSH_SECONDS, _WAIT_SECONDS = 0.25, 10


def is_reporting() -> bool:
    return bool(os.environ.get(JOB_VARIABLE)) and not rank()


def log(values: Mapping[str, Any], step: float | None = None, *, relative: bool = False) -> None:
    """Record numbers or one-element tensors. A `relative` step counts from where the run had got
    to when this process began. With no step, the points follow the last that had none."""
    if is_reporting():
        copies = {
            name: value.detach().clone() if hasattr(value, "detach") else value
            for name, value in values.items()
        }
        log_copies(copies, step, relative)


def log_copies(values: dict[str, Any], step: float | None, relative: bool) -> None:
    """For each step's own points: the caller knows that it reports, and will change no value."""
    _connection().add(
        {"type": "log", "values": values, "step": step, "relative": relative, "at": time.time()}
    )


def params(values: Mapping[str, Any]) -> None:
    """Add to the run's params. Secrets are masked, and what JSON cannot hold becomes text."""
    send({"type": "params", "values": dict(values)})


def finding(severity: str, code: str, message: str) -> None:
    send({"type": "finding", "severity": severity, "code": code, "message": message})
    flush()


def alert(message: str) -> None:
    finding("note", "alert", message)


def fail(cause: str) -> None:
    """Fail the run with this cause, whatever the command's status turns out to be."""
    _send_from_any_rank({"type": "failure", "cause": cause})


def stepped() -> None:
    """Say that an optimizer step has been seen, so that the flags were applied."""
    _send_from_any_rank({"type": "stepped"})


def send(message: dict[str, Any]) -> None:
    """Any event of a job, as JSON, or another message that the reader knows."""
    if is_reporting():
        _connection().add(_as_line(message))


def flush() -> None:
    if connection := _connections.get(os.getpid()):
        connection.write()


def _send_from_any_rank(message: dict[str, Any]) -> None:
    if os.environ.get(JOB_VARIABLE):
        _connection().add(message)
        flush()


class _Connection:
    def __init__(self, job: dict[str, Any]) -> None:
        self._messages: deque[dict[str, Any] | str] = deque()
        # A signal's handler may flush in the middle of the main thread's own write.
        self._turn, self._is_broken = threading.RLock(), False
        self._socket, self._pid = socket.socket(socket.AF_UNIX), os.getpid()
        self._socket.settimeout(_WAIT_SECONDS)
        start = {"run_id": job["run_id"], "id": uuid.uuid4().hex, "resumed": True, "rank": rank()}
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        opening = {"start": start, "restarts": int(restarts) if restarts.isdigit() else 0}
        self._messages.append(opening | {"is_hook": True})
        with suppress(OSError):  # the first write tells of it
            self._socket.connect(job["socket"])
        self.write()
        cuda_graphs.watch()
        atexit.register(self._at_exit)
        if util := sys.modules.get("multiprocessing.util"):  # its forked child skips `atexit`
            util.Finalize(None, self._at_exit, exitpriority=0)
        self._is_exiting = not threading.main_thread().is_alive()
        if not self._is_exiting:
            threading.Thread(target=self._serve, name="trainprobe_hook", daemon=True).start()

    def add(self, message: dict[str, Any] | str) -> None:
        self._messages.append(message)
        if self._is_exiting:  # a later exit handler has logged
            self.write()

    def write(self) -> None:
        with self._turn:
            lines = []
            while self._messages:
                lines.append(_as_line(self._messages.popleft()))
            try:
                if lines and not self._is_broken:
                    self._socket.sendall("".join(lines).encode())
            except OSError as error:
                self._is_broken = True
                print(f"trainprobe no longer records this process: {error}", file=sys.stderr)

    def _serve(self) -> None:
        while True:
            time.sleep(_FLUSH_SECONDS)
            with cuda_graphs.between_captures() as may_read:
                if may_read:
                    self.write()

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            self._is_exiting = True
            self.write()


#: By process id, since a forked child must not write to its parent's.
_connections: dict[int, _Connection] = {}


def _connection() -> _Connection:
    if (pid := os.getpid()) not in _connections:
        _connections[pid] = _Connection(json.loads(os.environ[JOB_VARIABLE]))
    return _connections[pid]


def _as_line(message: dict[str, Any] | str) -> str:
    if isinstance(message, str):
        return message
    try:
        return json.dumps(message, default=_plain, skipkeys=True) + "\n"
    except Exception as error:  # a value's own code, or a broken device: training must go on
        print(f"trainprobe leaves out a `{message['type']}` message: {error}", file=sys.stderr)
        return ""


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.to_local().tolist() if hasattr(value, "to_local") else value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)
