"""Which of a script's flags set its learning rate, batch size, length and weight decay."""

import math
import re
from collections.abc import Iterator

from trainprobe.loop.flags import Flag
from trainprobe.loop.real_run import RealRun
from trainprobe.workloads.flag_names import BATCH_SIZE_NAME, LR_NAME
from trainprobe.workloads.script import Script

#: A warm-up or a decay can leave a run's peak this far from the learning rate in its flag.
TOLERANCE = 0.05
WEIGHT_DECAY = "weight_decay|wd"
CLIP = r"(grad_|gradient_)?clip(_grad|_norm|_val)*|max_grad_norm"
ACCUMULATION = r"(\w+_)?accum\w*"
LENGTH = r"((max|num|n|total|train|training)_)*(epochs?|steps|iters|iterations|updates)"
_MAX_GUESSES = 3
_FLOOR = re.compile(r"(^|_)(min|minimum|floor|final|end)($|_)")
#: Names of settings that are not learning rates, even where they equal one.
_NOT_LR = re.compile(
    r"decay|wd|eps|momentum|beta|drop|gamma|smooth|clip|norm|ratio|frac|factor|warm|steps|"
    r"epoch|iter|patience|loss|noise|temp|seed"
)


def lr_flags(run: RealRun, flags: list[Flag], script: Script) -> list[Flag]:
    """Return the flags that may set the peak learning rate, the likeliest first.

    Only starting the script with one can show that it does.
    """
    if flag := (script.lr_flag or "").rstrip("="):
        named = (f for f in flags if f.is_declared and {flag, f"--{flag}"} & set(f.spellings))
        return [next(named, Flag(name=flag, value=None, spellings=(flag,)))]

    def preference(flag: Flag) -> int | None:
        is_named, is_equal = bool(LR_NAME.search(flag.word)), _is_near(flag.value, run.peak_lr)
        if _NOT_LR.search(flag.word) or _FLOOR.search(flag.word) or type(flag.value) is int:
            return 1 if is_named and is_equal else None
        if is_equal:
            return 0 if is_named else 2
        # The script may scale the flag's value, for example by the batch size.
        return 3 if is_named and flag.is_declared else None

    preferences = {flag: order for flag in flags if (order := preference(flag)) is not None}
    likely = sorted(preferences, key=preferences.__getitem__)
    declared = [flag for flag in likely if flag.is_declared]
    guessed = sorted(likely, key=lambda flag: not flag.is_in(script.args))
    return (declared or guessed)[:_MAX_GUESSES]


def tied_lr_flags(main: Flag, run: RealRun, flags: list[Flag]) -> Iterator[Flag]:
    """Yield the flags that must be scaled along with `main`, as the trials scaled them.

    These set the learning rates of other parameter groups, or the schedule's floor.
    """
    lowest = min(run.lrs[-1], run.lrs[0]) or run.lrs[-1]
    for flag in flags:
        is_related = flag is not main and flag.scope == main.scope and not _NOT_LR.search(flag.word)
        if not (is_related and type(flag.value) is float and flag.value > 0):
            continue
        if _FLOOR.search(flag.word):
            ends = (lowest, run.lrs[-1])
            is_tied = any(_is_near(flag.value, end) for end in ends) or (
                bool(LR_NAME.search(flag.word)) and flag.value <= run.lrs[-1]
            )
        else:
            peaks = [p for p in run.peak_lrs if flag.is_declared or p < run.peak_lr]
            is_tied = bool(LR_NAME.search(flag.word)) and any(
                _is_near(flag.value, p) for p in peaks
            )
        if is_tied:
            yield flag


def batch_flag(run: RealRun, flags: list[Flag]) -> Flag | None:
    """Return the flag for the batch size, if changing it keeps the run's number of examples."""
    sizes = (run.batch_size, (run.batch_size or 0) * run.replicas)
    found = [
        f for f in flags if f.is_declared and BATCH_SIZE_NAME.fullmatch(f.word) and f.value in sizes
    ]
    return found[0] if len(found) == 1 and run.by_epochs and run.batch_size else None


def length_flag(run: RealRun, flags: list[Flag]) -> Flag | None:
    """Return the flag for the run's steps, or else the one for its epochs."""
    named = [f for f in flags if f.is_declared and re.fullmatch(LENGTH, f.word) and f.number > 1]
    by_steps = [flag for flag in named if abs(flag.number - run.steps) <= 1]
    found = by_steps or [flag for flag in named if "epoch" in flag.word and run.by_epochs]
    return found[0] if len(found) == 1 else None


def named_flag(flags: list[Flag], pattern: str) -> Flag | None:
    """Return the declared flag whose name matches, if there is exactly one."""
    found = [flag for flag in flags if flag.is_declared and re.fullmatch(pattern, flag.word)]
    return found[0] if len(found) == 1 else None


def _is_near(value: float | None, lr: float) -> bool:
    return value is not None and math.isclose(value, lr, rel_tol=TOLERANCE)


def text_for(flag: Flag, run: RealRun, lr: float) -> str:
    """Return the value to give the flag so that the run peaks at `lr`."""
    is_peak = not flag.value or _is_near(flag.value, run.peak_lr)
    return f"{lr if is_peak else flag.number * lr / run.peak_lr:.3g}"
