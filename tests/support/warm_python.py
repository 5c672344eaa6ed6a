"""Starts `python SCRIPT` as a fork of a process that has imported torch, which saves seconds."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

from trainprobe.commands import process
from trainprobe.hook import startup
from trainprobe.hook.sandbox import kernel
from trainprobe.workspace.workspace import SANDBOX_ARGUMENTS

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.support.preloaded"])


@pytest.fixture
def warm_python(monkeypatch):
    """Fork the commands that probes start, and return a list that receives each one's arguments."""
    real_spawn, starts = process.spawn, []

    def spawn(sandbox, variables):
        python, *words = sandbox.words[1 + len(SANDBOX_ARGUMENTS) :]
        starts.append(words)
        is_ours = (
            Path(python).parent == Path(sys.executable).parent and "python" in Path(python).name
        )
        if not is_ours or "torch.distributed.run" in words:
            return real_spawn(sandbox, variables)
        return _Forked(words, variables, sandbox.plan)

    monkeypatch.setattr(process, "spawn", spawn)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return starts


class _Forked:
    """Implements the part of `Popen` that probes use."""

    def __init__(self, words, variables, plan):
        reader, writer = FORKS.Pipe(duplex=False)
        self._process = FORKS.Process(target=_run, args=(words, variables, plan, writer))
        self._process.start()
        writer.close()
        self.pid, self.stdout = self._process.pid, reader

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("python", timeout)


def _run(words, variables, plan, output):
    os.setsid()
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
        stream.reconfigure(write_through=True)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    if plan.overlays:
        kernel.unshare()
    kernel.enter(plan)
    startup.start()
    is_module = words[0] == "-m"
    sys.argv = words[is_module:]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(words[0]).absolute().parent))
    try:
        if is_module:
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(words[0]).absolute()), run_name="__main__")
    except Exception:
        traceback.print_exc()
        sys.exit(1)
