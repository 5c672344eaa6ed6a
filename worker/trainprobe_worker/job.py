"""The job process. It imports torch ahead of time, waits for a `JobSpec`, and runs one probe."""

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
from trainprobe.hook.sandbox.plan import VARIABLE, SandboxPlan
from trainprobe.options import PROBES
from trainprobe.reporting.events import AnyEvent, Progress
from trainprobe.workloads.script import as_script
from trainprobe.workloads.targets import DEFAULT_FACTORY
from trainprobe.workspace.mirroring import ISOLATION
from trainprobe_common.offers import SEARCHES
from trainprobe_common.protocol import TrialAssignment
from trainprobe_common.schemas import ScriptCall, TrialEnded
from trainprobe_worker.messages import Action, Done, JobSpec, Ready, ServerRequest


def main(spec_fd: int, message_fd: int, stack_fd: int) -> None:
    for fd in (spec_fd, message_fd, stack_fd):
        os.set_inheritable(fd, False)
    sys.argv[1:] = []  # the user's file may parse them
    faulthandler.enable(stack_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    if os.environ.get(ISOLATION) != "copy":
        kernel.unshare()  # now, since torch starts threads
    _preload()
    with os.fdopen(spec_fd, "rb") as specs, os.fdopen(message_fd, "wb") as messages:
        _send(messages, Ready())
        if line := specs.readline():
            failure = _run(JobSpec.model_validate_json(line), specs, messages)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):  # the user's code may close them
                    stream.flush()
            _send(messages, Done(failure=failure))


def _preload() -> None:
    """Do the slow imports ahead, including those of an optimizer's first use. Touch no GPU."""
    gc.disable()  # collecting would take a quarter of the imports' time, and find nothing
    import torch

    for kind in PROBES.keys() - {"tune"}:
        importlib.import_module(f"trainprobe.probes.{kind.replace('-', '_')}")
    importlib.import_module("trainprobe.tuning.training.job")
    importlib.import_module("trainprobe_worker.trial_sharing")
    weight = torch.zeros(1, requires_grad=True)
    torch.optim.Adam([weight]).zero_grad()
    gc.freeze()  # or the first collections of the run walk through all of torch
    gc.enable()


def _run(spec: JobSpec, replies: BinaryIO, messages: BinaryIO) -> Failure | None:
    try:
        os.environ.update(spec.variables)
        if spec.device == "cuda":
            import torch

            torch.cuda.is_available()  # start CUDA before the user's code can name another GPU
        kernel.enter(SandboxPlan.from_json(spec.variables[VARIABLE]))
        startup.start()
        if spec.trial:
            _run_trial(spec, spec.trial, partial(_send, messages))
        else:
            _run_probe(spec, replies, partial(_send, messages))
    except BaseException as error:
        failure = explain(error)
        is_missing = any(isinstance(each, FileNotFoundError) for each in (error, error.__cause__))
        if is_missing or "FileNotFoundError" in failure.cause:  # a command's error is only text
            failure.cause += spec.missing_file_hint
        return failure
    return None


def _run_trial(spec: JobSpec, order: TrialAssignment, send: Callable[[BaseModel], None]) -> None:
    from trainprobe.caching.store import Cache
    from trainprobe.tuning.training.job import TrialJob

    job = TrialJob(
        target=_target(spec),
        options=tp.Tune(space=spec.probe["space"]) if order.by_metric else tp.Tune(**spec.probe),
        params=spec.params,
        seed=spec.seed,
        device=spec.device,
        cache=Cache(scope=spec.run_id) if spec.cache else None,
        emit=send,
        trial=order.trial,
        start=order.start,
    )
    send(TrialEnded(outcome=job.start_by_metric() if order.by_metric else job.run()))


def _run_probe(spec: JobSpec, replies: BinaryIO, send: Callable[[BaseModel], None]) -> None:
    """Run any probe but a study. A search may share its trials, or help another slot's search."""
    from trainprobe import probes
    from trainprobe.caching.store import Cache
    from trainprobe.commands.session import execute_script
    from trainprobe.session import Work, execute
    from trainprobe_worker import trial_sharing

    def ask(action: Action, body: BaseModel | None) -> bytes:
        send(ServerRequest(action=action, body=body.model_dump_json() if body else "{}"))
        return replies.readline().strip()

    def emit(event: AnyEvent) -> None:
        # A helper has no report. It sends progress only so that it does not seem to hang.
        if not spec.is_helper or isinstance(event, Progress):
            send(event)

    target = _target(spec)
    run = partial(execute, target)
    if script := as_script(target):
        run = partial(execute_script, replace(script, finished_runs=spec.finished_runs))
    work: Work = probes.run
    if spec.is_helper:
        work = partial(trial_sharing.help_search, ask)
    elif spec.probe["kind"] in SEARCHES:
        work = partial(trial_sharing.search, ask, spec.share_seconds)
    run(
        PROBES[spec.probe["kind"]](**spec.probe),
        spec.params,
        seed=spec.seed,
        device=spec.device,
        cache=Cache(scope=spec.run_id) if spec.cache else None,
        emit=emit,
        work=work,
    )


def _target(spec: JobSpec) -> str | tp.Script:
    """Return what to probe. A script is shown under the user's path, not that of the copy here."""
    if (call := spec.script) and call.command:
        script = tp.Script.from_command(call.command, lr_flag=call.lr_flag, steps=call.steps)
        return replace(script, path=spec.target, shown_as=str(script.path))
    file = spec.target.removesuffix(f":{DEFAULT_FACTORY}")
    if not (spec.script or as_script(file)):
        return spec.target
    call = spec.script or ScriptCall()
    script = tp.Script(call.path or spec.file, call.args, lr_flag=call.lr_flag, steps=call.steps)
    return script if script.module else replace(script, path=file, shown_as=call.path or spec.file)


def _send(messages: BinaryIO, message: BaseModel) -> None:
    # Flush each message, so that a crash loses no point.
    messages.write(message.model_dump_json().encode() + b"\n")
    messages.flush()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
