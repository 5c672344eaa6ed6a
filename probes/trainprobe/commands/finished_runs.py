"""Selecting the finished runs of the probed command, and finding their learning rates."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import PurePath

from trainprobe.commands import flags
from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun
from trainprobe.redaction import redact_arguments
from trainprobe.trials.context import FinishedRunLoss
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe.workloads.flag_names import is_label
from trainprobe.workloads.script import Script


def of_same_command(script: Script, run: RealRun, known: list[Flag]) -> list[FinishedRunLoss]:
    """Return the finished runs that differ from the command only in their learning rate.

    The newest of them decides the metric and the params that the others must share.
    """
    flag = next(iter(flags.lr_flags(run, known, script)), None)
    wanted = _normalize(redact_arguments(script.command_words), flag)
    same = [each for each in script.finished_runs if _normalize(each.command, flag) == wanted]
    return [
        FinishedRunLoss(lr, math.inf if each.loss is None else each.loss, each.metric)
        for each in same
        if (each.setting, each.metric) == (same[0].setting, same[0].metric)
        and (lr := _recorded_peak_lr(each, run, flag))
    ]


def _normalize(words: Sequence[str], flag: Flag | None) -> list[str]:
    """Drop `trainprobe exec`, the learning rate, labels and the path to Python from a command.

    >>> lr = Flag(name="lr", value=0.1, spellings=("--lr",))
    >>> _normalize("/venv/bin/python3 -u ./a.py --lr 1 --out-dir=x --epochs=3".split(), lr)
    ['python', 'a.py', '--epochs', '3']
    """
    is_wrapped = list(words[1:2]) == ["exec"] and "--" in words  # exec's flags are in the params
    parts = _parts(words[words.index("--") + 1 :] if is_wrapped else words)
    if parts and re.fullmatch(r"python[\d.]*", PurePath(parts[0]).name):
        parts = ["python", *parts[1 + (parts[1:2] == ["-u"]) :]]
    dropped = {
        at + offset
        for at, part in enumerate(parts)
        if (flag and part in flag.spellings) or is_label(part)
        for offset in (0, 1)
    }
    return [part.removeprefix("./") for at, part in enumerate(parts) if at not in dropped]


def _parts(words: Sequence[str]) -> list[str]:
    return [part for word in words for part in word.split("=", 1)]


def _recorded_peak_lr(finished: FinishedRun, run: RealRun, flag: Flag | None) -> float | None:
    """Return the peak learning rate from what the run recorded.

    The flag's present default cannot stand in: the code or a config file may have changed since.
    """
    if finished.peak_lr or not (flag and flag.value):
        return finished.peak_lr
    pairs = itertools.pairwise(_parts(finished.command))
    typed = [text for name, text in pairs if name in flag.spellings]
    try:
        value = float(typed[-1]) if typed else finished.lr_params[flag.name]
    except (KeyError, ValueError):
        return None
    # The script may scale the flag's value, for example by the batch size.
    return value * run.peak_lr / flag.value if 0 < value < math.inf else None
