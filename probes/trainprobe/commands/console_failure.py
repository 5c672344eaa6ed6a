"""Why a command failed, read from the end of its console output."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainprobe.commands.crashes import cause_of_exit
from trainprobe.failure import Failure
from trainprobe.tracebacks import is_library_file, is_trainprobe_file

#: How much of the output to keep: enough for a traceback from each of many ranks.
TAIL_CHARACTERS = 200_000
_LAST_LINES, _MAX_LINE_LENGTH = 30, 500
# Exit handlers may print after a fatal traceback. With more lines than this, it was not fatal.
_MAX_LINES_AFTER = 100

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# `torchrun --tee` writes `[default0]:`, and torch's exception hook `[rank0]: `.
_PREFIX = re.compile(r"(?:\[default\d+\]:)?(?:\[rank(?P<rank>\d+)\]: ?)?")
_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'  File "(?P<file>[^"]+)", line (?P<line>\d+)(?:, in |$)')
_EXCEPTION = re.compile(r"(?:[\w.<>]+\.(?=\w)|(?=_?[A-Z]))(?P<kind>\w+)(?::(?P<message> .*|)|)")
# What Python prints before a traceback that does not end the process.
_NOT_FATAL = ("Exception ignored", "Exception in thread", "--- Logging error")
_TORCHRUN_LOG = re.compile(r"[IWE]\d{4} .*torch/distributed/")
_RESTART = re.compile(r"failed \(exitcode: -?\d+\) local_rank")
_ROOT_CAUSE = re.compile(r"\nRoot Cause(?:.*\n){1,5} +rank +: (\d+).*\n +exitcode +: (-?\d+)")


def explain_exit(status: int, console: str, reported: Failure | None = None) -> Failure:
    """Explain a positive exit status. `reported` is an exception that `track` saw in the command.

    >>> explain_exit(3, "no data").cause
    'The command exited with status 3. Its last line: no data'
    """
    ending, lines = f"The command exited with status {status}", _lines(console)
    found = _fatal_error(lines, status)
    # The same exception is better taken from `track`: ranks garble each other's output.
    if reported and (found is None or f"{_kind_of(reported)}:" in found.cause):
        found = reported
    if found is None:
        return with_last_lines(ending, console)
    traceback = found.traceback or "\n".join(lines[-_LAST_LINES:])
    return Failure(cause=f"{ending}. {found.cause}", traceback=traceback)


def with_last_lines(ending: str, console: str, remedy: str = "") -> Failure:
    """Return a failure that shows the end of the output in place of a traceback."""
    lines = _lines(console)[-_LAST_LINES:]
    return Failure(cause=f"{ending}. {remedy or _last_line(lines)}".strip(), traceback=_text(lines))


def _fatal_error(lines: list[str], status: int) -> Failure | None:
    """Return the exception that ended the process, if the output shows one."""
    if not (found := list(_tracebacks([_PREFIX.sub("", line, count=1) for line in lines]))):
        return None
    span, failure = found[-1]
    if _kind_of(failure) == "ChildFailedError":
        return _rank_failure(lines)
    # An uncaught exception gives status 1. With another, nothing may follow the traceback.
    if len(lines) - span.stop > (_MAX_LINES_AFTER if status == 1 else 0):
        return None
    if _kind_of(failure) == "CalledProcessError":  # a launcher's, such as accelerate's
        return _fatal_error(lines[: span.start], status) or failure
    return failure


def _rank_failure(lines: list[str]) -> Failure | None:
    """Explain torchrun's failure by the rank that failed first. The others only followed it."""
    ends = [number for number, line in enumerate(lines) if _RESTART.search(line)]
    if not (ends and (root := _ROOT_CAUSE.search(_text(lines[ends[-1] :])))):
        return None
    rank, status = map(int, root.groups())
    lines = lines[max(ends[:-1], default=-1) + 1 : ends[-1]]  # since the last restart
    printed = [line for line in lines if not _TORCHRUN_LOG.match(line)]
    if status < 0:
        return Failure(cause=f"Rank {rank}: {cause_of_exit(status)}.")
    # The summary blames the lowest rank of those that torchrun found dead at the same time.
    first = next(filter(None, (_rank_of(line) for line in lines if _HEADER in line)), None)
    if failure := _fatal_error([line for line in printed if _rank_of(line) == first], status):
        named = f"Rank {first}: " if first else ""
        return Failure(cause=named + failure.cause, traceback=failure.traceback)
    return with_last_lines(f"Rank {rank} exited with status {status}", _text(printed))


def _tracebacks(lines: list[str]) -> Iterator[tuple[range, Failure]]:
    """Yield each traceback's range of lines, and its failure.

    A syntax error's traceback has no header, and begins with its frame.
    """
    start, place = None, ""
    for number, line in enumerate(lines):
        frame = _FRAME.match(line)
        if _HEADER in line or (frame and start is None):
            start, place = number, ""
        if frame and not (is_library_file(frame["file"]) or is_trainprobe_file(frame["file"])):
            place = f" ({Path(frame['file']).name}, line {frame['line']})"
        if start is None or not (raised := _EXCEPTION.fullmatch(line)):
            continue
        is_traceback = _HEADER in lines[start] or raised["kind"].endswith("Error")
        if is_traceback and not (start and lines[start - 1].startswith(_NOT_FATAL)):
            message = (raised["message"] or "").strip()[:_MAX_LINE_LENGTH]
            cause = f"{raised['kind']}: {message}" if message else raised["kind"]
            shown = _text(lines[start : number + 1 + _LAST_LINES])
            yield range(start, number + 1), Failure(cause=cause + place, traceback=shown)
        start = None


def _lines(console: str) -> list[str]:
    """Split the output as a terminal would show it, without colours or overwritten text."""
    lines = _COLOUR.sub("", console).rstrip().split("\n")
    return [line.rstrip().rpartition("\r")[2] for line in lines]


def _text(lines: list[str]) -> str:
    return "\n".join(lines)


def _last_line(lines: list[str]) -> str:
    """Quote the last line that has any words, as opposed to a rule of `=` or `-`."""
    last = next((line for line in reversed(lines) if re.search(r"\w", line)), "")
    return last and f"Its last line: {last.strip()[:_MAX_LINE_LENGTH]}"


def _rank_of(line: str) -> str | None:
    prefix = _PREFIX.match(line)
    return prefix["rank"] if prefix else None


def _kind_of(failure: Failure) -> str:
    return re.split(r"[: ]", re.sub(r"^Rank \d+: ", "", failure.cause))[0]
