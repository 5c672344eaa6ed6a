"""The job process: it imports torch ahead of time, runs one order, and ends."""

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
from trainprobe_worker.messages import Done, Order, Ready


def main(order_fd: int, message_fd: int, stack_fd: int) -> None:
    for fd in (order_fd, message_fd, stack_fd):
        os.set_inheritable(fd, False)
    sys.argv[1:] = []  # the user's file may parse them
    faulthandler.enable(stack_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    _warm_up()
    with os.fdopen(order_fd, "rb") as orders, os.fdopen(message_fd, "wb") as messages:
        _send(messages, Ready())
        if line := orders.readline():
            failure = _run(Order.model_validate_json(line), messages)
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


def _run(order: Order, messages: BinaryIO) -> Failure | None:
    try:
        os.chdir(order.cwd)
        probe = PROBES[order.probe["kind"]](**order.probe)
        tp.run(
            order.target,
            probe,
            seed=order.seed,
            params=order.params,
            cache=order.cache,
            device=order.device,
            on_event=lambda event: _send(messages, event),
        )
    except BaseException as error:
        failure = explain(error)
        if isinstance(error, FileNotFoundError):
            failure.cause += order.missing_file_hint
        return failure
    return None


def _send(messages: BinaryIO, message: BaseModel) -> None:
    # At once, so that a crash loses no point.
    messages.write(message.model_dump_json().encode() + b"\n")
    messages.flush()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
