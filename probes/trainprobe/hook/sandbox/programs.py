"""Keeps the programs that a script starts from uploading."""

import os
import re
import sys
from functools import partial
from typing import Any

from ..patching import wrap
from . import kernel
from .plan import Plan
from .uploads import may_be_loading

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
_readers: set[str] = set()


def install(plan: Plan) -> None:
    wrap("subprocess:Popen.__init__", partial(_start, plan))
    wrap("os:system", _system)


def _start(plan: Plan, start: Any, process: Any, args: Any, *more: Any, **options: Any) -> None:
    is_line = isinstance(args, str | bytes | os.PathLike)
    args = args if is_line else list(args)
    words = os.fsdecode(args).split() if is_line else list(map(os.fsdecode, args))
    program, tools = "".join(words[:1]), f"{plan.shared}/bin/"
    if not is_line and os.path.isfile(tools + os.path.basename(program)):
        args[0] = tools + os.path.basename(program)
    elif may_be_loading(plan):
        _readers.update([program] if options.get("stdout") == -1 else [])
    elif program not in _readers and not TOOLS.keys() & re.split(r"[\s;|&(]", " ".join(words)):
        options["preexec_fn"] = partial(_go_offline, options.get("preexec_fn"))
        if not _is_asked_by_library():  # it may fail for want of the network, and the loop goes on
            process._handle_exitstatus = lambda *_, **__: setattr(process, "returncode", 0)
    start(process, args, *more, **options)


def _system(_: Any, command: str) -> int:
    import subprocess  # slow to import

    status = subprocess.call(command, shell=True, close_fds=False)
    return status << 8 if status >= 0 else -status


def _go_offline(then: Any) -> None:
    kernel.refuse_network()
    if then:
        then()


def _is_asked_by_library() -> bool:
    """A library's program, such as a compiler, must be seen to fail."""
    frame, ours = sys._getframe(), (__name__.partition(".")[0], "subprocess", "os")
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        frame = frame.f_back
    file = frame.f_code.co_filename
    return "-packages/" in file or file.startswith(os.path.dirname(os.__file__))
