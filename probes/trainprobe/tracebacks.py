"""Describing an exception for the user: a one-line cause, and a traceback without our frames."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainprobe.errors import ProbeError, ScriptError

_MAX_CAUSE_LENGTH = 600
_PYTHON_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def describe(error: BaseException) -> tuple[str, str]:
    """Return the one-line cause, and the traceback, which is empty if it would add nothing."""
    for each in (error, error.__cause__):
        if isinstance(each, ScriptError):
            return str(error), each.args[1]
    trace = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = trace
    while link:
        link.stack[:] = [frame for frame in link.stack if not is_trainprobe_file(frame.filename)]
        link = link.__cause__ or link.__context__
    user_frames = [frame for frame in trace.stack if not is_library_file(frame.filename)]
    last = user_frames[-1] if user_frames else None
    place = f" ({Path(last.filename).name}, line {last.lineno})" if last else ""
    cause = " ".join(_cause(error, place).split())
    if len(cause) > _MAX_CAUSE_LENGTH:
        cause = cause[:_MAX_CAUSE_LENGTH] + "…"
    cause_is_enough = isinstance(error, ProbeError) and not user_frames and not error.__cause__
    # `cause` already has the ProbeError's message, so show the traceback of what caused it.
    if isinstance(error, ProbeError) and trace.__cause__ and not user_frames:
        cause_is_enough, trace = isinstance(error.__cause__, SystemExit), trace.__cause__
    return cause, "" if cause_is_enough else "".join(trace.format())


def is_user_file(filename: str) -> bool:
    return not (
        filename.startswith("<") or is_library_file(filename) or is_trainprobe_file(filename)
    )


def is_trainprobe_file(filename: str) -> bool:
    """Return whether a file is trainprobe's, or is machinery through which it calls user code."""
    path = Path(filename)
    folders = (path.parent.name, path.parent.parent.name)
    ours = {"trainprobe_cli", "trainprobe_client", "trainprobe_worker"}
    return (
        path.is_relative_to(Path(__file__).parent)
        or not ours.isdisjoint(folders)
        or filename.startswith("<frozen ")
        or path.name == "contextlib.py"
    )


def is_library_file(filename: str) -> bool:
    """Return whether a file belongs to Python or to an installed package."""
    return filename.startswith(_LIBRARIES) or "site-packages" in filename


def _installed_elsewhere() -> Iterator[str]:
    """Yield the paths of packages outside site-packages, as left by `pip install --target`."""
    for folder in sys.path:
        if not (folder.startswith(_PYTHON_FOLDERS) or "site-packages" in folder):
            for record in Path(folder).absolute().glob("*.dist-info/RECORD"):
                with suppress(OSError):
                    files = record.read_text(errors="replace").splitlines()
                    tops = {re.sub(r"(?<=/).*|,.*", "", file) for file in files if file}
                    yield from (f"{record.parent.parent}/{top}" for top in tops)


_LIBRARIES = (*_PYTHON_FOLDERS, *_installed_elsewhere())


def _cause(error: BaseException, place: str) -> str:
    kind = type(error).__name__
    match error:
        case ProbeError():
            return str(error)
        case SyntaxError(filename=str(file)):
            return f"{kind}: {error.msg} ({Path(file).name}, line {error.lineno})"
        case ModuleNotFoundError(name=str(module)):
            return (
                f"No module named `{module}`{place}. Install it for the interpreter that ran "
                f"this, {sys.executable}, or add it to the project."
            )
        case SystemExit():
            return (
                f"The code called sys.exit({error.code!r}){place}. If it trains or parses "
                'arguments on import, move that under `if __name__ == "__main__":`.'
            )
    # Torch re-raises a DataLoader worker's error with a whole traceback as its message.
    lines = str(error).strip().splitlines() or [""]
    message = lines[-1].removeprefix(f"{kind}: ") if lines[0].startswith("Caught ") else lines[0]
    return f"{kind}: {message}{place}" if message else f"{kind}{place}"
