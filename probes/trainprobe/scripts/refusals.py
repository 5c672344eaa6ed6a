"""Why a script cannot be probed, and what to do about it."""

import inspect
import sys

from trainprobe.errors import ProbeError, WorkloadError, suggest
from trainprobe.failure import explain
from trainprobe.scripts.sandbox.isolation import ONE_PROCESS
from trainprobe.scripts.sandbox.process import Process
from trainprobe.workloads.targets import DEFAULT_FACTORY

_LAUNCHERS_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


def before_training(process: Process, error: BaseException | None, *, again: bool) -> ProbeError:
    """For a script that ended before its first steps were over."""
    name, command = process.file.name, process.script.command
    if isinstance(error, ProbeError):
        return type(error)(str(error))
    if isinstance(error, KeyError) and error.args[:1] and error.args[0] in _LAUNCHERS_VARIABLES:
        return WorkloadError(ONE_PROCESS)
    if isinstance(error, SystemExit):
        said = error.code if isinstance(error.code, str) else process.last_words
        cause = f"it exited{f', saying: {said}' if said else f' with status {error.code}'}"
    else:
        cause = f"it raised {explain(error).cause}" if error else "it ended"
    if again:
        return WorkloadError(
            f"{name} trained when it was first started, but the second time {cause.rstrip('.')}. "
            "Something in it cannot be done twice in one process: describe it in a factory."
        )
    if error:
        return WorkloadError(
            f"{name} took no training step: {cause.rstrip('.')}. See that `{command}` works from "
            "this folder. The script's own arguments go after `--`."
        )
    main = vars(sys.modules["__main__"])
    functions = [
        key
        for key, value in main.items()
        if inspect.isfunction(value) and value.__globals__ is main and key[0] != "_"
    ]
    other = f" Or name another as {name}:NAME. {suggest(DEFAULT_FACTORY, functions)}"
    return WorkloadError(
        f"{name} has no factory `{DEFAULT_FACTORY}`, and as a script it ended without a training "
        "step. Give it the arguments with which it trains, after `--`; or define "
        f"`def {DEFAULT_FACTORY}():` and return dict(model=..., optimizer=..., train=..., "
        f"loss=...).{other if functions else ''}"
    )
