"""Which of a script's knobs set its rate, its batch size and its weight decay."""

import math
import re
from collections.abc import Iterator

from trainprobe.scripts.knobs import BATCH, RATE, Knob
from trainprobe.scripts.real_run import RealRun
from trainprobe.workloads.script import Script

#: A warm-up or a decay can keep a run this far from the rate that its flag names.
TOLERANCE = 0.05
WEIGHT_DECAY = "weight_decay|wd"
_MOST_GUESSES = 3
_FLOOR = re.compile(r"(^|_)(min|minimum|floor|final|end)($|_)")
_OTHER = re.compile(
    r"decay|wd|eps|momentum|beta|drop|gamma|smooth|clip|norm|ratio|frac|factor|warm|step[s]|"
    r"epoch|iter|patience|loss|noise|temp|seed"
)


def rate_knobs(run: RealRun, knobs: list[Knob], script: Script) -> list[Knob]:
    """Those that may set the peak rate, the likeliest first. Only a start can tell."""
    if flag := (script.lr_flag or "").rstrip("="):
        named = (k for k in knobs if k.is_declared and {flag, f"--{flag}"} & set(k.flags))
        return [next(named, Knob(name=flag, value=None, flags=(flag,)))]

    def rank(knob: Knob) -> int | None:
        is_named, is_equal = bool(RATE.search(knob.word)), _is_near(knob.value, run.rates.peak)
        if _OTHER.search(knob.word) or _FLOOR.search(knob.word) or type(knob.value) is int:
            return 1 if is_named and is_equal else None
        if is_equal:
            return 0 if is_named else 2
        # The script may scale it, by the batch size for one.
        return 3 if is_named and knob.is_declared else None

    ranks = {knob: order for knob in knobs if (order := rank(knob)) is not None}
    likely = sorted(ranks, key=ranks.__getitem__)
    declared = [knob for knob in likely if knob.is_declared]
    guessed = sorted(likely, key=lambda knob: not knob.is_in(script.args))
    return (declared or guessed)[:_MOST_GUESSES]


def tied_to(main: Knob, run: RealRun, knobs: list[Knob]) -> Iterator[Knob]:
    """The rates of other groups, and the schedule's floor. Trials scaled them all alike."""
    lowest = min(run.rates.highest[-1], run.rates.highest[0]) or run.rates.highest[-1]
    for knob in knobs:
        is_kin = knob is not main and knob.scope == main.scope and not _OTHER.search(knob.word)
        if not (is_kin and type(knob.value) is float and knob.value > 0):
            continue
        if _FLOOR.search(knob.word):
            ends = (lowest, run.rates.highest[-1])
            is_tied = any(_is_near(knob.value, end) for end in ends) or (
                bool(RATE.search(knob.word)) and knob.value <= run.rates.highest[-1]
            )
        else:
            peaks = [p for p in run.rates.peaks if knob.is_declared or p < run.rates.peak]
            is_tied = bool(RATE.search(knob.word)) and any(_is_near(knob.value, p) for p in peaks)
        if is_tied:
            yield knob


def batch_knob(run: RealRun, knobs: list[Knob]) -> Knob | None:
    """The one flag that sets the batch size of a run whose length in examples it leaves alone."""
    found = [
        k for k in knobs if k.is_declared and BATCH.fullmatch(k.word) and k.value == run.batch_size
    ]
    return found[0] if len(found) == 1 and run.by_epochs else None


def named_knob(knobs: list[Knob], pattern: str) -> Knob | None:
    found = [knob for knob in knobs if knob.is_declared and re.fullmatch(pattern, knob.word)]
    return found[0] if len(found) == 1 else None


def _is_near(value: float | None, rate: float) -> bool:
    return value is not None and math.isclose(value, rate, rel_tol=TOLERANCE)


def text_for(knob: Knob, run: RealRun, rate: float) -> str:
    """The knob's value at which the peak should be `rate`."""
    is_peak = not knob.value or _is_near(knob.value, run.rates.peak)
    return f"{rate if is_peak else knob.number * rate / run.rates.peak:.3g}"
