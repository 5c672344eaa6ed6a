"""Which of a script's flags set its rate, its batch size and its weight decay."""

import math
import re
from collections.abc import Iterator

from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun
from trainprobe.workloads.flag_names import BATCH, RATE
from trainprobe.workloads.script import Script

#: A warm-up or a decay can keep a run this far from the rate that its flag names.
TOLERANCE = 0.05
WEIGHT_DECAY = "weight_decay|wd"
CLIP = r"(grad_|gradient_)?clip(_grad|_norm|_val)*|max_grad_norm"
ACCUMULATION = r"(\w+_)?accum\w*"
LENGTH = r"((max|num|n|total|train|training)_)*(epochs?|steps|iters|iterations|updates)"
_MOST_GUESSES = 3
_FLOOR = re.compile(r"(^|_)(min|minimum|floor|final|end)($|_)")
_OTHER = re.compile(
    r"decay|wd|eps|momentum|beta|drop|gamma|smooth|clip|norm|ratio|frac|factor|warm|step[s]|"
    r"epoch|iter|patience|loss|noise|temp|seed"
)


def rate_flags(run: RealRun, flags: list[Flag], script: Script) -> list[Flag]:
    """Those that may set the peak rate, the likeliest first. Only a start can tell."""
    if flag := (script.lr_flag or "").rstrip("="):
        named = (k for k in flags if k.is_declared and {flag, f"--{flag}"} & set(k.flags))
        return [next(named, Flag(name=flag, value=None, flags=(flag,)))]

    def rank(flag: Flag) -> int | None:
        is_named, is_equal = bool(RATE.search(flag.word)), _is_near(flag.value, run.peak)
        if _OTHER.search(flag.word) or _FLOOR.search(flag.word) or type(flag.value) is int:
            return 1 if is_named and is_equal else None
        if is_equal:
            return 0 if is_named else 2
        # The script may scale it, by the batch size for one.
        return 3 if is_named and flag.is_declared else None

    ranks = {flag: order for flag in flags if (order := rank(flag)) is not None}
    likely = sorted(ranks, key=ranks.__getitem__)
    declared = [flag for flag in likely if flag.is_declared]
    guessed = sorted(likely, key=lambda flag: not flag.is_in(script.args))
    return (declared or guessed)[:_MOST_GUESSES]


def tied_to(main: Flag, run: RealRun, flags: list[Flag]) -> Iterator[Flag]:
    """The rates of other groups, and the schedule's floor. Trials scaled them all alike."""
    lowest = min(run.rates[-1], run.rates[0]) or run.rates[-1]
    for flag in flags:
        is_kin = flag is not main and flag.scope == main.scope and not _OTHER.search(flag.word)
        if not (is_kin and type(flag.value) is float and flag.value > 0):
            continue
        if _FLOOR.search(flag.word):
            ends = (lowest, run.rates[-1])
            is_tied = any(_is_near(flag.value, end) for end in ends) or (
                bool(RATE.search(flag.word)) and flag.value <= run.rates[-1]
            )
        else:
            peaks = [p for p in run.peaks if flag.is_declared or p < run.peak]
            is_tied = bool(RATE.search(flag.word)) and any(_is_near(flag.value, p) for p in peaks)
        if is_tied:
            yield flag


def batch_flag(run: RealRun, flags: list[Flag]) -> Flag | None:
    """The one flag that sets the batch size of a run whose length in examples it leaves alone."""
    sizes = (run.batch_size, (run.batch_size or 0) * run.replicas)
    found = [k for k in flags if k.is_declared and BATCH.fullmatch(k.word) and k.value in sizes]
    return found[0] if len(found) == 1 and run.by_epochs and run.batch_size else None


def length_flag(run: RealRun, flags: list[Flag]) -> Flag | None:
    """The one that gives the run's steps, or else its epochs."""
    named = [k for k in flags if k.is_declared and re.fullmatch(LENGTH, k.word) and k.number > 1]
    by_steps = [flag for flag in named if abs(flag.number - run.steps) <= 1]
    found = by_steps or [flag for flag in named if "epoch" in flag.word and run.by_epochs]
    return found[0] if len(found) == 1 else None


def named_flag(flags: list[Flag], pattern: str) -> Flag | None:
    found = [flag for flag in flags if flag.is_declared and re.fullmatch(pattern, flag.word)]
    return found[0] if len(found) == 1 else None


def _is_near(value: float | None, rate: float) -> bool:
    return value is not None and math.isclose(value, rate, rel_tol=TOLERANCE)


def text_for(flag: Flag, run: RealRun, rate: float) -> str:
    """The flag's value at which the peak should be `rate`."""
    is_peak = not flag.value or _is_near(flag.value, run.peak)
    return f"{rate if is_peak else flag.number * rate / run.peak:.3g}"
