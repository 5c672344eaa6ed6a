"""One start of a command: its processes, its output, and why it ended if it did."""

import ast
import codecs
import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil

from trainprobe.commands.console_failure import TAIL_CHARACTERS, explain_exit, with_last_lines
from trainprobe.commands.crashes import cause_of_exit
from trainprobe.commands.ranks import Ranks
from trainprobe.errors import ProbeError, ScriptError, WorkloadError, suggest
from trainprobe.failure import Failure
from trainprobe.hook.startup import PROBE
from trainprobe.loop.order import Order
from trainprobe.loop.real_run import NO_OPTIMIZER, STEPS
from trainprobe.tracebacks import is_ours
from trainprobe.words import counted
from trainprobe.workloads.script import Script
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe.workspace.traceless import Traceless, traceless

DryRun = Literal["quick", "thorough", "none"]
DRY_RUN_SECONDS = 20.0
# A launcher needs a moment to say why a rank has ended.
_LAST_WORDS_SECONDS = 10
_FRAME = re.compile(r'  File "(?P<file>[^"]+)", line .*\n(?:    .*\n)*')


@contextmanager
def started(script: Script, seed: int, dry_run: DryRun, *, quiet: bool) -> Iterator[Ranks]:
    """However the block ends, no process of the command is left."""
    script.file()  # or it says that there is none
    with traceless(script.resolved(), script.project()) as sandbox:
        for file, text in script.replaced:
            sandbox.replace(Path(file), text)
        command = _Command(script, sandbox, quiet=quiet)
        address = Path(sandbox.plan.shared, "probe")
        order = Order(str(address), os.getpid(), seed, script.steps, DRY_RUN_SECONDS, dry_run)
        with closing(Ranks(address, command)) as ranks, command.running(ranks, order):
            yield ranks


def spawn(sandbox: Traceless, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        sandbox.words,
        env=variables,
        cwd=sandbox.cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that Ctrl-C reaches only the probe
    )


class _Command:
    def __init__(self, script: Script, sandbox: Traceless, *, quiet: bool) -> None:
        self._script, self._sandbox, self._is_quiet = script, sandbox, quiet
        self._output = ""

    @contextmanager
    def running(self, ranks: Ranks, order: Order) -> Iterator[None]:
        self._ranks, self._order = ranks, json.dumps(order)
        variables = self._sandbox.variables | {PROBE: self._order, "PYTHONUNBUFFERED": "1"}
        self._process = spawn(self._sandbox, variables)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()
        try:
            yield
        finally:
            self._kill()

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def on_training(self) -> None:
        self._is_quiet = True  # what it prints from now on is not of a real run
        self._sandbox.loaded()

    def explain_end(self, rank: int | None) -> ProbeError:
        """For a command, or one of its ranks, that ended by itself."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WORDS_SECONDS)
        status = self._process.poll()
        self._kill()
        output, name = self._sandbox.with_real_paths(self._output), self._script.name
        if status == 0 and self._ranks.steps < STEPS:
            return WorkloadError(self._why_too_short())
        if status is None or status == 0:
            failure = with_last_lines(f"Rank {rank or 0} ended in the middle of the probe", output)
        elif status < 0:
            failure = Failure(cause=f"{cause_of_exit(status)}.", traceback=output[-2000:])
        else:
            failure = explain_exit(status, output)
        message = f"{name} failed. {failure.cause}"
        if "ModuleNotFoundError" in failure.cause and self._script.words[0] == "python":
            python = self._script.resolved()[0]
            message = f"{message}. Install it for the interpreter that ran this, {python}."
        elif not self._ranks.steps:
            message = (
                f"{name} took no training step. {failure.cause.rstrip('.')}. See that "
                f"`{self._script.command}` works from this folder."
            ) + " The script's own arguments go after `--`." * (self._script.launcher is None)
        error, shown = (
            WorkloadError(message),
            failure.traceback * ("Traceback" in failure.traceback),
        )
        shown = _FRAME.sub(lambda frame: "" if is_ours(frame["file"]) else frame[0], shown)
        error.__cause__ = ScriptError(failure.cause, shown)
        return error

    def _why_too_short(self) -> str:
        name, steps = self._script.name, self._ranks.steps
        if steps:
            return (
                f"{name} ended after {counted(steps, 'step')}, and a probe needs {STEPS} to "
                "understand it. Give it the arguments of the real run."
            )
        if self._ranks.count:
            return NO_OPTIMIZER
        if self._script.launcher is not None:
            return (
                f"{name} ended, and no training step of PyTorch's was seen. Give it the arguments "
                "with which it trains. Its Python must be 3.10 or later, on this machine and in "
                "no container, and must keep PYTHONPATH, through which the probe gets in."
            )
        nodes = ast.parse(self._script.find().read_bytes()).body
        functions = [n.name for n in nodes if isinstance(n, ast.FunctionDef) and n.name[0] != "_"]
        other = f" Or name another as {name}:NAME. {suggest(DEFAULT_FACTORY, functions)}"
        return (
            f"{name} has no factory `{DEFAULT_FACTORY}`, and as a script it ended without a "
            "training step. Give it the arguments with which it trains, after `--`; or define "
            f"`def {DEFAULT_FACTORY}():` and return dict(model=..., optimizer=..., train=..., "
            f"loss=...).{other if functions else ''}"
        )

    def _read_output(self) -> None:
        assert self._process.stdout
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        with self._process.stdout as pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                self._output = (self._output + (text := decode(chunk)))[-TAIL_CHARACTERS:]
                if not self._is_quiet:
                    shown, is_raising, _ = text.partition("Traceback (most recent call last)")
                    self._is_quiet |= bool(is_raising)  # the probe's own error will show it
                    with suppress(OSError, ValueError):
                        sys.stderr.write(shown)

    def _kill(self) -> None:
        """Launchers put ranks in sessions of their own, so they are known by their variables."""
        for _ in range(100):
            if not (alive := self._alive()):
                break
            for process in alive:
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
            self._process.wait()
            threading.Event().wait(0.02)
        self._process.wait()
        self._reader.join(1)

    def _alive(self) -> list[psutil.Process]:
        found = []
        with suppress(psutil.Error):
            if not self.has_exited():
                found = [top := psutil.Process(self._process.pid), *top.children(recursive=True)]
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_ours = os.getsid(process.pid) == self._process.pid
                if is_ours or process.environ().get(PROBE) == self._order:
                    found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
        return found
