"""Which finished runs are of the probed command, and at which learning rates they trained."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import PurePath

from trainprobe.commands import flags
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun
from trainprobe.redaction import redact_arguments
from trainprobe.trials.context import WholeRun
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe.workloads.flag_names import is_label
from trainprobe.workloads.script import Script


def of_same_command(script: Script, run: RealRun, known: list[Flag]) -> list[WholeRun]:
    """Those that differ from the command only in the rate. The newest of them decides the metric
    and the params that the others must share."""
    flag = next(iter(flags.rate_flags(run, known, script)), None)
    wanted = _essence(redact_arguments(script.command_words), flag)
    same = [each for each in script.finished_runs if _essence(each.command, flag) == wanted]
    return [
        WholeRun(rate, math.inf if each.loss is None else each.loss, each.metric)
        for each in same
        if (each.setting, each.metric) == (same[0].setting, same[0].metric)
        and (rate := _peak_of(each, run, flag))
    ]


def _essence(words: Sequence[str], flag: Flag | None) -> list[str]:
    """The command without `trainprobe exec`, the rate, its labels and the path to its Python.

    >>> lr = Flag(name="lr", value=0.1, flags=("--lr",))
    >>> _essence("/venv/bin/python3 -u ./a.py --lr 1 --out-dir=x --epochs=3".split(), lr)
    ['python', 'a.py', '--epochs', '3']
    """
    is_wrapped = list(words[1:2]) == ["exec"] and "--" in words  # its flags are in its params
    parts = _parts(words[words.index("--") + 1 :] if is_wrapped else words)
    if parts and re.fullmatch(r"python[\d.]*", PurePath(parts[0]).name):
        parts = ["python", *parts[1 + (parts[1:2] == ["-u"]) :]]
    dropped = {
        at + offset
        for at, part in enumerate(parts)
        if (flag and part in flag.flags) or is_label(part)
        for offset in (0, 1)
    }
    return [part.removeprefix("./") for at, part in enumerate(parts) if at not in dropped]


def _parts(words: Sequence[str]) -> list[str]:
    return [part for word in words for part in word.split("=", 1)]


def _peak_of(finished: FinishedRun, run: RealRun, flag: Flag | None) -> float | None:
    """Only by what it recorded: the default in the code, or in a config file, may have changed."""
    if finished.peak_lr or not (flag and flag.value):
        return finished.peak_lr
    pairs = itertools.pairwise(_parts(finished.command))
    typed = [text for name, text in pairs if name in flag.flags]
    try:
        value = float(typed[-1]) if typed else finished.lr_params[flag.name]
    except (KeyError, ValueError):
        return None
    # The script may scale its flag, by the batch size for one.
    return value * run.peak / flag.value if 0 < value < math.inf else None
