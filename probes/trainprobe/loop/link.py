"""A rank's end of the socket to the probe. `commands/ranks.py` is the other end."""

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


class Link:
    def __init__(self, socket: str) -> None:
        self.rank, self._socket = 0, socket
        self._connection: Connection | None = None
        self._objects: dict[int, object] = {}
        self._last_pulse = 0.0

    def connect(self) -> None:
        """At the first backward pass, which tells a rank from a launcher or a loader's worker."""
        if self._connection:
            return
        if distributed.is_available() and distributed.is_initialized():
            self.rank, RANKS.count = distributed.get_rank(), distributed.get_world_size()
        stack = os.open(f"{self._socket}.{self.rank}", os.O_WRONLY | os.O_CREAT)
        faulthandler.register(signal.SIGUSR1, stack, all_threads=False)
        self._connection, RANKS.exchange = Client(self._socket), self._exchange
        os.register_at_fork(after_in_child=self._leave_to_parent)
        self._send("hello", (self.rank, RANKS.count, os.getpid()))
        if int(os.environ.get("LOCAL_WORLD_SIZE", RANKS.count)) < RANKS.count:
            self.fail(WorkloadError(_SEVERAL_MACHINES))
        RANKS.free_memory = self._connection.recv()

    def count_step(self) -> None:
        self._send("step", None)

    def pulse(self) -> None:
        """Among several ranks, a long silence is a hang."""
        if RANKS.count > 1 and (now := time.monotonic()) > self._last_pulse + 0.2:
            self._last_pulse = now
            self._send("alive", None)

    def fail(self, error: BaseException) -> NoReturn:
        """The script cannot catch this."""
        self.connect()
        self._send("error", portable(error))
        self._take_calls()

    def serve(self, root: object) -> NoReturn:
        """Answer the probe's calls for good. `root` is the first object that it gets."""
        self._answer(0, root)
        self._take_calls()

    def _leave_to_parent(self) -> None:
        """A loader's worker is no rank, and must not keep the socket open when its rank dies."""
        assert self._connection
        self._connection.close()
        RANKS.count = 1

    def _take_calls(self) -> NoReturn:
        assert self._connection
        with suppress(EOFError, OSError):
            while True:
                reader = pickle.Unpickler(io.BytesIO(self._connection.recv_bytes()))
                reader.persistent_load = self._objects.__getitem__  # type: ignore[method-assign]
                self._take_call(reader)
        os._exit(0)

    def _take_call(self, reader: pickle.Unpickler) -> None:
        try:
            number, released, function, args, kwargs = reader.load()
            for each in released:
                self._objects.pop(each, None)
            result = function(*args, **kwargs)
        except (Exception, SystemExit) as error:
            self._send("error", portable(error))
        else:
            self._answer(number, result)

    def _answer(self, number: int, result: object) -> None:
        if is_plain(result):
            self._send("value", result)
        else:
            self._objects[number] = result
            kind: Any = type(result)
            self._send("remote", _methods_of(kind))

    def _exchange(self, value: Any) -> list[Any]:
        """Through the probe, which thus sees who is late. To it, the values are only bytes."""
        assert self._connection
        self._send("gather", pickle.dumps(value))
        return list(map(pickle.loads, self._connection.recv()))

    def _send(self, kind: str, content: object) -> None:
        assert self._connection
        self._connection.send_bytes(pickle.dumps((kind, content)))


def portable(error: BaseException) -> BaseException:
    """The probe's environment may lack the exception's class, and cannot see its traceback."""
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
