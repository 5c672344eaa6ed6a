"""A rank's end of the socket to the probe. `commands/ranks.py` is the other end.

A rank sends pickled pairs of a kind and its content. "hello", "step" and "alive" report progress.
"gather" asks for a value from every rank. "value", "remote" and "error" answer a call, where
"remote" means that the result stays in the rank and the probe gets a handle to it.
"""

import faulthandler
import io
import os
import pickle
import signal
import time
import traceback
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Client, Connection
from types import FunctionType
from typing import Any, NoReturn

from torch import distributed

from trainprobe.engine.ranks import RANKS
from trainprobe.errors import ScriptError, WorkloadError
from trainprobe.remote import is_plain
from trainprobe.tracebacks import describe

_SEVERAL_MACHINES = (
    "The command trains on several machines, and a probe reaches one. Probe it on one of them, "
    "with accumulation to keep the global batch."
)


class ProbeLink:
    def __init__(self, socket: str) -> None:
        self.rank, self._socket = 0, socket
        self._connection: Connection | None = None
        self._objects: dict[int, object] = {}
        self._last_heartbeat = 0.0

    def connect(self) -> None:
        """Connect, if not yet connected.

        This waits for the first backward pass, because a launcher or a loader's worker makes none.
        """
        if self._connection:
            return
        if distributed.is_available() and distributed.is_initialized():
            self.rank, RANKS.count = distributed.get_rank(), distributed.get_world_size()
        stack = os.open(f"{self._socket}.{self.rank}", os.O_WRONLY | os.O_CREAT)
        faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
        self._connection, RANKS.exchange = Client(self._socket), self._gather
        os.register_at_fork(after_in_child=self._close_in_child)
        self._send("hello", (self.rank, RANKS.count, os.getpid()))
        if int(os.environ.get("LOCAL_WORLD_SIZE", RANKS.count)) < RANKS.count:
            self.fail(WorkloadError(_SEVERAL_MACHINES))
        RANKS.free_memory = self._connection.recv()

    def count_step(self) -> None:
        self._send("step", None)

    def heartbeat(self) -> None:
        """Report that this rank is alive. With several ranks, a long silence counts as a hang."""
        if RANKS.count > 1 and (now := time.monotonic()) > self._last_heartbeat + 0.2:
            self._last_heartbeat = now
            self._send("alive", None)

    def fail(self, error: BaseException) -> NoReturn:
        """Send the error to the probe, and never return to the script."""
        self.connect()
        self._send("error", portable_error(error))
        self._serve_calls()

    def serve(self, root: object) -> NoReturn:
        """Send `root` to the probe, and execute its calls until it disconnects."""
        self._answer(0, root)
        self._serve_calls()

    def _close_in_child(self) -> None:
        """Close a forked worker's copy of the socket, or it would stay open when the rank dies."""
        assert self._connection
        self._connection.close()
        RANKS.count = 1

    def _serve_calls(self) -> NoReturn:
        assert self._connection
        with suppress(EOFError, OSError):
            while True:
                reader = pickle.Unpickler(io.BytesIO(self._connection.recv_bytes()))
                reader.persistent_load = self._objects.__getitem__  # type: ignore[method-assign]
                self._serve_call(reader)
        os._exit(0)

    def _serve_call(self, reader: pickle.Unpickler) -> None:
        try:
            number, released, function, args, kwargs = reader.load()
            for each in released:
                self._objects.pop(each, None)
            result = function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            self._send("error", portable_error(error))
        else:
            self._answer(number, result)

    def _answer(self, number: int, result: object) -> None:
        if is_plain(result):
            self._send("value", result)
        else:
            self._objects[number] = result
            kind: Any = type(result)
            self._send("remote", _methods_of(kind))

    def _gather(self, value: Any) -> list[Any]:
        """Gather a value from every rank. It goes through the probe, which sees who is late."""
        assert self._connection
        self._send("gather", pickle.dumps(value))
        return list(map(pickle.loads, self._connection.recv()))

    def _send(self, kind: str, content: object) -> None:
        assert self._connection
        self._connection.send_bytes(pickle.dumps((kind, content)))


def portable_error(error: BaseException) -> BaseException:
    """Return the error in a form that the probe can unpickle, with its traceback as text."""
    if type(error).__module__.startswith("trainprobe."):
        return error
    cause, shown = describe(error)
    if not shown.startswith("Traceback"):  # no frame was the script's, so the fault may be ours
        shown = "".join(traceback.format_exception(error))
    return ScriptError(cause, shown, f"{type(error).__name__}: {error}")


@cache
def _methods_of(kind: type) -> frozenset[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return frozenset(name for name, member in members if type(member) is FunctionType)
