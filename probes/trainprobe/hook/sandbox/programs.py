"""Keeps the programs that a script starts from uploading."""

import os
import re
import sys
from functools import partial
from typing import Any

from ..patching import wrap
from . import kernel
from .plan import SandboxPlan
from .uploads import may_be_loading

_PIPE = -1  # `subprocess.PIPE`, whose module is slow to import
_TO_REMOTE = r" [^ /-][^ /]*:[^ ]*( --?[a-z][^ ]*( [^ -][^ ]*)?)* $"
_TO_CLOUD = rf" (cp|mv|r?sync|copy|move)(to)? .*{_TO_REMOTE}| (put-object|rcat|rm|delete|purge) "
#: Tools that may download too, each with a pattern for `grep -E` of the arguments that upload.
TOOLS = {
    "curl": r" (-[fikLsSv#]*[TdF]|--(upload|data|form|json)|(-[a-z]*X|--request) ?(P|DELETE))",
    "wget": r" --(post-|body-|method)",
    "git": r" push ",
    **dict.fromkeys(["scp", "rsync"], _TO_REMOTE),
    **dict.fromkeys(["aws", "gsutil", "gcloud", "rclone", "s5cmd", "azcopy"], _TO_CLOUD),
}
#: Programs whose output was read while the data was loading. They keep their network access.
_data_programs: set[str] = set()


def install(plan: SandboxPlan) -> None:
    wrap("subprocess:Popen.__init__", partial(_start, plan))
    wrap("os:system", _system)


def _start(
    plan: SandboxPlan, start: Any, process: Any, args: Any, *more: Any, **options: Any
) -> None:
    """Wrap `Popen`.

    Upload tools go through their guard scripts, and others may lose the network.
    """
    is_string = isinstance(args, str | bytes | os.PathLike)
    args = args if is_string else list(args)
    words = os.fsdecode(args).split() if is_string else list(map(os.fsdecode, args))
    program, tools = "".join(words[:1]), f"{plan.shared}/bin/"
    if not is_string and os.path.isfile(tools + os.path.basename(program)):
        args[0] = tools + os.path.basename(program)
    elif may_be_loading(plan):
        _data_programs.update([program] if options.get("stdout") == _PIPE else [])
    elif program not in _data_programs and not _mentions_guarded_tool(words):
        options["preexec_fn"] = partial(_go_offline, options.get("preexec_fn"))
        if not _is_called_by_library():  # a failure for lack of network must not stop the loop
            process._handle_exitstatus = lambda *_, **__: setattr(process, "returncode", 0)
    start(process, args, *more, **options)


def _mentions_guarded_tool(words: list[str]) -> bool:
    return not TOOLS.keys().isdisjoint(re.split(r"[\s;|&(]", " ".join(words)))


def _system(_: Any, command: str) -> int:
    import subprocess  # slow to import

    status = subprocess.call(command, shell=True, close_fds=False)
    return status << 8 if status >= 0 else -status


def _go_offline(preexec_fn: Any) -> None:
    kernel.block_network()
    if preexec_fn:
        preexec_fn()


def _is_called_by_library() -> bool:
    """Return whether a library started the program. It must see its compiler fail, for example."""
    frame, ours = sys._getframe(), (__name__.partition(".")[0], "subprocess", "os")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        frame = frame.f_back
    file = frame.f_code.co_filename
    return "-packages/" in file or file.startswith(os.path.dirname(os.__file__))
