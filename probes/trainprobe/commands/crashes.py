"""Explaining a job that ended, or hung, without raising an exception."""

import linecache
import re
import signal
from pathlib import Path

from trainprobe.failure import Failure
from trainprobe.tracebacks import is_library_file, is_trainprobe_file

_FRAME = re.compile(r'File "(?P<file>.+)", line (?P<line>\d+) in (?P<function>.+)')
_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8}))")


def cause_of_exit(code: int) -> str:
    if code >= 0:
        return f"The job's process exited with status {code} before the probe ended"
    if code == -signal.SIGKILL:
        return "The job was killed (SIGKILL), most often by the system for lack of memory"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"The job crashed: {signal.strsignal(-code)} ({name})"


def with_stack(cause: str, stack: str, remedy: str = "") -> Failure:
    """Return a failure whose traceback is faulthandler's stack dump, in Python's usual format."""
    stack = _ESCAPE.sub(lambda escape: chr(int(escape[escape.lastindex or 0], 16)), stack)
    frames = [frame for frame in _FRAME.finditer(stack) if not is_trainprobe_file(frame["file"])][
        ::-1
    ]
    users = [frame for frame in frames if not is_library_file(frame["file"])]
    place = f" ({Path(users[-1]['file']).name}, line {users[-1]['line']})" if users else ""
    lines = ["Traceback (most recent call last):"] if frames else []
    for frame in frames:
        lines.append(f'  File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}')
        if source := linecache.getline(frame["file"], int(frame["line"])).strip():
            lines.append(f"    {source}")
    linecache.clearcache()
    return Failure(cause=f"{cause}{place}. {remedy}".strip(), traceback="\n".join(lines))
