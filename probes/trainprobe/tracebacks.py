"""An exception as its user wants to read it: one line of cause, and their own traceback."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainprobe.errors import ProbeError, ScriptError

_LONGEST_CAUSE = 600
_PYTHONS_OWN = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def describe(error: BaseException) -> tuple[str, str]:
    for each in (error, error.__cause__):
        if isinstance(each, ScriptError):
            return str(error), each.args[1]
    trace = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = trace
    while link:
        link.stack[:] = [frame for frame in link.stack if not is_ours(frame.filename)]
        link = link.__cause__ or link.__context__
    own = [frame for frame in trace.stack if not is_library(frame.filename)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    cause = " ".join(_cause(error, place).split())
    if len(cause) > _LONGEST_CAUSE:
        cause = cause[:_LONGEST_CAUSE] + "…"
    says_it_all = isinstance(error, ProbeError) and not own and not error.__cause__
    if isinstance(error, ProbeError) and trace.__cause__ and not own:  # `cause` has its words
        says_it_all, trace = isinstance(error.__cause__, SystemExit), trace.__cause__
    return cause, "" if says_it_all else "".join(trace.format())


def is_users(filename: str) -> bool:
    return not (filename.startswith("<") or is_library(filename) or is_ours(filename))


def is_ours(filename: str) -> bool:
    """Whether a frame belongs to trainprobe, or to the machinery through which it calls out."""
    path = Path(filename)
    folders = (path.parent.name, path.parent.parent.name)
    ours = {"trainprobe_cli", "trainprobe_client", "trainprobe_worker"}
    return (
        path.is_relative_to(Path(__file__).parent)
        or not ours.isdisjoint(folders)
        or filename.startswith("<frozen ")
        or path.name == "contextlib.py"
    )


def is_library(filename: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return filename.startswith(_LIBRARIES) or "site-packages" in filename


def _installed_elsewhere() -> Iterator[str]:
    """Packages on the path in a folder of another name, as `pip install --target` leaves them."""
    for folder in sys.path:
        if not (folder.startswith(_PYTHONS_OWN) or "site-packages" in folder):
            for record in Path(folder).absolute().glob("*.dist-info/RECORD"):
                with suppress(OSError):
                    files = record.read_text(errors="replace").splitlines()
                    tops = {re.sub(r"(?<=/).*|,.*", "", file) for file in files if file}
                    yield from (f"{record.parent.parent}/{top}" for top in tops)


_LIBRARIES = (*_PYTHONS_OWN, *_installed_elsewhere())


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
