"""Starts a job process, reads from it and kills it, on behalf of its supervisor."""

import codecs
import contextlib
import os
import selectors
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from trainprobe_common.schemas import Console
from trainprobe_worker import orphans
from trainprobe_worker.environment import JobEnvironment
from trainprobe_worker.messages import JobSpec, Message

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Message)
# A shell script that cleans up if the supervisor is killed, which closes the script's input. It
# kills the job's process group, and then any process that left the group but still has the job's
# TMPDIR.
_GUARD = """
read -r _
kill -s KILL -- "-$0"
for file in $(grep -lzxF "TMPDIR=$1" /proc/[0-9]*/environ); do
    pid=${file#/proc/}
    kill -s KILL "${pid%/environ}"
done
rm -rf -- "$1"
"""
_READ_BYTES, _FEW_BYTES, _BATCHING_SECONDS = 65536, 16384, 0.005


class JobProcess:
    """A job's process. It leads a process group, so that its DataLoader workers end with it.

    With no `arguments` for Python, it imports torch and waits for a `JobSpec`.
    """

    def __init__(
        self,
        environment: JobEnvironment,
        temporary_folder: Path,
        arguments: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        spec_in, spec_out = os.pipe()
        self._messages, message_out = os.pipe()
        self._specs = os.fdopen(spec_out, "wb")
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115
        self.temporary_folder = temporary_folder
        fds = () if arguments else (spec_in, message_out, self._stacks.fileno())
        probe_arguments = ["-P", "-u", "-m", "trainprobe_worker.job", *map(str, fds)]
        self._process = subprocess.Popen(
            [environment.python, *(arguments or probe_arguments)],
            env={**(variables or environment.variables), "TMPDIR": str(temporary_folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=fds,
            start_new_session=True,
            **environment.identity,
        )
        os.close(spec_in)
        os.close(message_out)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self.pid), self.temporary_folder],
            stdin=subprocess.PIPE,
            env={"PATH": os.defpath},
            start_new_session=True,
            stderr=subprocess.DEVNULL,
        )
        assert self._process.stdout
        self._console = self._process.stdout
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial_line = b""
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._messages, selectors.EVENT_READ)
        self._selector.register(self._console, selectors.EVENT_READ)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal, and `None` while the job runs."""
        return self._process.poll()

    def start(self, spec: JobSpec) -> None:
        self.send_line(spec.model_dump_json().encode())

    def send_line(self, line: bytes) -> None:
        with contextlib.suppress(BrokenPipeError, ValueError):  # a dead job is noticed later
            self._specs.write(line + b"\n")
            self._specs.flush()

    def read(self, timeout: float) -> Iterator[Message | Console]:
        """Yield the job's new messages and output, waiting up to `timeout` for the first."""
        for key, _ in self._selector.select(timeout):
            data = os.read(key.fd, _READ_BYTES)
            if not data:
                self._selector.unregister(key.fileobj)
            elif key.fd == self._messages:
                *lines, self._partial_line = (self._partial_line + data).split(b"\n")
                yield from map(_MESSAGE.validate_json, lines)
            else:
                yield Console(text=self._decoder.decode(data))
                if len(data) < _FEW_BYTES:  # a read for each line would cost far more
                    time.sleep(_BATCHING_SECONDS)

    def read_rest(self) -> Iterator[Message | Console]:
        """Yield what a killed job left in its pipes. A stray grandchild cannot block this."""
        deadline = time.monotonic() + 1
        while self._selector.select(0) and time.monotonic() < deadline:
            yield from self.read(0)

    def stack(self) -> str:
        """Return faulthandler's dump of where the job is now, or of where it crashed."""
        if self.exit_code is None:
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(0.2)
        return os.pread(self._stacks.fileno(), _READ_BYTES, 0).decode(errors="replace")

    def memory_gb(self) -> float:
        """Return the resident memory of the job and its descendants, counting shared pages once."""
        total = 0
        with contextlib.suppress(psutil.Error):
            job = psutil.Process(self.pid)
            total = job.memory_info().rss
            for child in job.children(recursive=True):
                try:
                    total += child.memory_full_info().uss
                except psutil.AccessDenied:  # another user's: count its excess over the job
                    total += max(0, child.memory_info().rss - job.memory_info().rss)
        return total / 1e9

    def family(self) -> list[psutil.Process]:
        """Return the process and its descendants."""
        with contextlib.suppress(psutil.Error):
            if self.exit_code is None:
                job = psutil.Process(self.pid)
                return [job, *job.children(recursive=True)]
        return []

    def signal(self, number: signal.Signals) -> None:
        descendants = self.family()[1:]  # they may have left the group
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
        for descendant in descendants:
            with contextlib.suppress(psutil.Error):
                descendant.send_signal(number)

    def close(self) -> None:
        """End the whole group, and wait until the device is free."""
        if self._stacks.closed:
            return
        self.signal(signal.SIGKILL)
        self._guard.kill()
        self._guard.communicate()
        self._process.wait()
        self._selector.close()
        os.close(self._messages)
        for file in (self._specs, self._console, self._stacks):
            with contextlib.suppress(BrokenPipeError):  # the job died before it read a line
                file.close()
        orphans.kill_all()
