"""The job process: it imports torch ahead of time, runs one spec, and ends."""

import contextlib
import faulthandler
import gc
import importlib
import os
import signal
import sys
from typing import BinaryIO

from pydantic import BaseModel

import trainprobe as tp
from trainprobe.failure import Failure, explain
from trainprobe.options import PROBES
from trainprobe_worker.messages import Done, JobSpec, Ready


def main(spec_fd: int, message_fd: int, stack_fd: int) -> None:
    for fd in (spec_fd, message_fd, stack_fd):
        os.set_inheritable(fd, False)
    sys.argv[1:] = []  # the user's file may parse them
    faulthandler.enable(stack_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    _warm_up()
    with os.fdopen(spec_fd, "rb") as specs, os.fdopen(message_fd, "wb") as messages:
        _send(messages, Ready())
        if line := specs.readline():
            failure = _run(JobSpec.model_validate_json(line), messages)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):  # the user's code may close them
                    stream.flush()
            _send(messages, Done(failure=failure))


def _warm_up() -> None:
    """An optimizer's first step imports for seconds. No GPU is touched until there is a run."""
    import torch

    for kind in PROBES:
        importlib.import_module(f"trainprobe.probes.{kind.replace('-', '_')}")
    importlib.import_module("trainprobe.session")
    weight = torch.zeros(1, requires_grad=True)
    torch.optim.Adam([weight]).zero_grad()
    gc.freeze()  # or the first collections of the run walk through all of torch


def _run(spec: JobSpec, messages: BinaryIO) -> Failure | None:
    try:
        os.chdir(spec.cwd)
        probe = PROBES[spec.probe["kind"]](**spec.probe)
        tp.run(
            spec.target,
            probe,
            seed=spec.seed,
            params=spec.params,
            cache=spec.cache,
            device=spec.device,
            on_event=lambda event: _send(messages, event),
        )
    except BaseException as error:
        failure = explain(error)
        if isinstance(error, FileNotFoundError):
            failure.cause += spec.missing_file_hint
        return failure
    return None


def _send(messages: BinaryIO, message: BaseModel) -> None:
    # At once, so that a crash loses no point.
    messages.write(message.model_dump_json().encode() + b"\n")
    messages.flush()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
