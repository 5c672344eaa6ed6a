"""The job process: it imports torch ahead of time, and then runs one probe."""

import contextlib
import faulthandler
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from pydantic import BaseModel

import trainprobe as tp
from trainprobe.failure import Failure, explain
from trainprobe.hook import startup
from trainprobe.hook.sandbox import kernel
from trainprobe.hook.sandbox.plan import VARIABLE, Plan
from trainprobe.options import PROBES
from trainprobe.reporting.events import AnyEvent, Progress
from trainprobe.workloads.script import as_script
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe.workspace.workspace import ISOLATION
from trainprobe_common.offers import SEARCHES
from trainprobe_common.protocol import TrialOrder
from trainprobe_common.schemas import ScriptCall, TrialEnded
from trainprobe_worker.messages import Action, Done, JobSpec, Ready, Request


def main(spec_fd: int, message_fd: int, stack_fd: int) -> None:
    for fd in (spec_fd, message_fd, stack_fd):
        os.set_inheritable(fd, False)
    sys.argv[1:] = []  # the user's file may parse them
    faulthandler.enable(stack_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    if os.environ.get(ISOLATION) != "copy":
        kernel.unshare()  # now, since torch starts threads
    _warm_up()
    with os.fdopen(spec_fd, "rb") as specs, os.fdopen(message_fd, "wb") as messages:
        _send(messages, Ready())
        if line := specs.readline():
            failure = _run(JobSpec.model_validate_json(line), specs, messages)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):  # the user's code may close them
                    stream.flush()
            _send(messages, Done(failure=failure))


def _warm_up() -> None:
    """An optimizer's first step imports for seconds. No GPU is touched until there is a run."""
    gc.disable()  # imports make no garbage, and looking for it takes a quarter of their time
    import torch

    for kind in PROBES.keys() - {"tune"}:
        importlib.import_module(f"trainprobe.probes.{kind.replace('-', '_')}")
    importlib.import_module("trainprobe.tuning.training.job")
    importlib.import_module("trainprobe_worker.sharing")
    weight = torch.zeros(1, requires_grad=True)
    torch.optim.Adam([weight]).zero_grad()
    gc.freeze()  # or the first collections of the run walk through all of torch
    gc.enable()


def _run(spec: JobSpec, replies: BinaryIO, messages: BinaryIO) -> Failure | None:
    try:
        os.environ.update(spec.variables)
        if spec.device == "cuda":
            import torch

            torch.cuda.is_available()  # now the user's file cannot name another slot's GPU
        kernel.enter(Plan.from_json(spec.variables[VARIABLE]))
        startup.start()
        if spec.trial:
            _run_trial(spec, spec.trial, partial(_send, messages))
        elif spec.probe["kind"] in SEARCHES:
            _run_search(spec, replies, partial(_send, messages))
        else:
            tp.run(
                _target(spec),
                PROBES[spec.probe["kind"]](**spec.probe),
                seed=spec.seed,
                params=spec.params,
                cache=spec.cache,
                device=spec.device,
                on_event=partial(_send, messages),
            )
    except BaseException as error:
        failure = explain(error)
        is_missing = any(isinstance(each, FileNotFoundError) for each in (error, error.__cause__))
        if is_missing or "FileNotFoundError" in failure.cause:  # a command's is only text
            failure.cause += spec.missing_file_hint
        return failure
    return None


def _run_trial(spec: JobSpec, order: TrialOrder, send: Callable[[BaseModel], None]) -> None:
    from trainprobe.caching.store import Cache
    from trainprobe.tuning.training.job import TrialJob

    job = TrialJob(
        target=_target(spec),
        options=tp.Tune(space=spec.probe["space"]) if order.by_metric else tp.Tune(**spec.probe),
        params=spec.params,
        seed=spec.seed,
        device=spec.device,
        cache=Cache(None) if spec.cache else None,
        emit=send,
        trial=order.trial,
        start=order.start,
    )
    send(TrialEnded(outcome=job.start_by_metric() if order.by_metric else job.run()))


def _run_search(spec: JobSpec, replies: BinaryIO, send: Callable[[BaseModel], None]) -> None:
    """As the search itself, or as one of its helpers."""
    from trainprobe.caching.store import Cache
    from trainprobe.commands.session import execute_script
    from trainprobe.session import execute
    from trainprobe_worker import sharing

    def ask(action: Action, body: BaseModel | None) -> bytes:
        send(Request(action=action, body=body.model_dump_json() if body else "{}"))
        return replies.readline().strip()

    def emit(event: AnyEvent) -> None:
        if not spec.is_helper or isinstance(event, Progress):  # a silent job seems to hang
            send(event)

    target = _target(spec)
    run = partial(execute, target)
    if script := as_script(target):
        run = partial(execute_script, replace(script, finished_runs=spec.finished_runs))
    searching = partial(sharing.search, ask, spec.share_seconds)
    run(
        PROBES[spec.probe["kind"]](**spec.probe),
        spec.params,
        seed=spec.seed,
        device=spec.device,
        cache=Cache(None) if spec.cache else None,
        emit=emit,
        work=partial(sharing.help_search, ask) if spec.is_helper else searching,
    )


def _target(spec: JobSpec) -> str | tp.Script:
    """A script's command names the user's own file, and not the copy that runs here."""
    if (call := spec.script) and call.command:
        whole = tp.Script.from_command(call.command, lr_flag=call.lr_flag, steps=call.steps)
        return replace(whole, path=spec.target, shown_as=str(whole.path))
    file = spec.target.removesuffix(f":{DEFAULT_FACTORY}")
    if not (spec.script or as_script(file)):
        return spec.target
    call = spec.script or ScriptCall()
    typed = tp.Script(call.path or spec.file, call.args, lr_flag=call.lr_flag, steps=call.steps)
    return typed if typed.module else replace(typed, path=file, shown_as=call.path or spec.file)


def _send(messages: BinaryIO, message: BaseModel) -> None:
    # At once, so that a crash loses no point.
    messages.write(message.model_dump_json().encode() + b"\n")
    messages.flush()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
