"""Starting a command: its processes, its output, and the reason if it ends by itself."""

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

import psutil

from trainprobe.commands.console_failure import TAIL_CHARACTERS, explain_exit, with_last_lines
from trainprobe.commands.crashes import cause_of_exit
from trainprobe.commands.ranks import RankConnections
from trainprobe.errors import ProbeError, ScriptError, WorkloadError, suggest
from trainprobe.failure import Failure
from trainprobe.hook.startup import PROBE
from trainprobe.loop.real_run import FIRST_STEPS, NO_OPTIMIZER
from trainprobe.loop.start_options import DryRunMode, StartOptions
from trainprobe.tracebacks import is_trainprobe_file
from trainprobe.words import counted
from trainprobe.workloads.script import Script
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe.workspace.traceless import ProbeSandbox, probe_sandbox

#: The CPU time that a dry run may take.
DRY_RUN_SECONDS = 20.0
# A launcher needs a moment to report why a rank has ended.
_EXIT_WAIT_SECONDS = 10
_FRAME = re.compile(r'  File "(?P<file>[^"]+)", line .*\n(?:    .*\n)*')


@contextmanager
def start_command(
    script: Script, seed: int, dry_run: DryRunMode, *, quiet: bool
) -> Iterator[RankConnections]:
    """Start the command in a sandbox. However the block ends, all its processes are killed."""
    script.file()  # this raises if the script's file does not exist
    with probe_sandbox(script.resolved(), script.project()) as sandbox:
        for file, text in script.replaced:
            sandbox.replace_file(Path(file), text)
        command = _CommandProcess(script, sandbox, quiet=quiet)
        address = Path(sandbox.plan.shared, "probe")
        options = StartOptions(
            str(address), os.getpid(), seed, script.steps, DRY_RUN_SECONDS, dry_run
        )
        with closing(RankConnections(address, command)) as ranks, command.running(ranks, options):
            yield ranks


def spawn(sandbox: ProbeSandbox, variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        sandbox.words,
        env=variables,
        cwd=sandbox.cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # so that Ctrl-C reaches only the probe
    )


class _CommandProcess:
    def __init__(self, script: Script, sandbox: ProbeSandbox, *, quiet: bool) -> None:
        self._script, self._sandbox, self._is_quiet = script, sandbox, quiet
        self._output = ""

    @contextmanager
    def running(self, ranks: RankConnections, options: StartOptions) -> Iterator[None]:
        self._ranks, self._options = ranks, json.dumps(options)
        variables = self._sandbox.variables | {PROBE: self._options, "PYTHONUNBUFFERED": "1"}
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
        self._is_quiet = True  # what it prints from now on is not from a real run
        self._sandbox.mark_loaded()

    def explain_end(self, rank: int | None) -> ProbeError:
        """Return the error for a command, or one of its ranks, that has ended by itself."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_SECONDS)
        status = self._process.poll()
        self._kill()
        output, name = self._sandbox.with_real_paths(self._output), self._script.name
        if status == 0 and self._ranks.steps < FIRST_STEPS:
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
            )
            if self._script.launcher is None:
                message += " The script's own arguments go after `--`."
        error = WorkloadError(message)
        shown = failure.traceback if "Traceback" in failure.traceback else ""
        shown = _FRAME.sub(
            lambda frame: "" if is_trainprobe_file(frame["file"]) else frame[0], shown
        )
        error.__cause__ = ScriptError(failure.cause, shown)
        return error

    def _why_too_short(self) -> str:
        name, steps = self._script.name, self._ranks.steps
        if steps:
            return (
                f"{name} ended after {counted(steps, 'step')}, and a probe needs {FIRST_STEPS} to "
                "understand it. Give it the arguments of the real run."
            )
        if self._ranks.count:
            return NO_OPTIMIZER
        if self._script.launcher is not None:
            return (
                f"{name} ended, and no PyTorch training step was seen. Give it the arguments with "
                "which it trains. Its Python must be 3.10 or later, on this machine and in no "
                "container, and must keep PYTHONPATH, through which the probe is loaded."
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
        """Kill the command and all the processes that it has started."""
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
        """Find its processes, also by their environment: launchers give ranks new sessions."""
        found = []
        with suppress(psutil.Error):
            if not self.has_exited():
                found = [top := psutil.Process(self._process.pid), *top.children(recursive=True)]
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                is_in_session = os.getsid(process.pid) == self._process.pid
                belongs = is_in_session or process.environ().get(PROBE) == self._options
                if belongs and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found
