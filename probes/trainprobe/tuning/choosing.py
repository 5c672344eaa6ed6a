"""Proposes the settings for a study's next trial. `peers` are the trials at that trial's rung."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainprobe.tuning import sampling
from trainprobe.tuning.space import Range, Settings, Space
from trainprobe.tuning.trial import Start, Trial

# TPE needs about this many results before it does better than an even spread.
_MIN_TRIALS_FOR_TPE = 8
# It can start sooner among long trials, because those were chosen for being good.
_MIN_LONG_TRIALS_FOR_TPE = 4
# The learning rate search's band misses the best value one time in five, so TPE may go this
# factor beyond it.
_BAND_WIDENING = 4
REGULARISER = re.compile(
    r"weight.?decay|drop|smooth|mixup|cutmix|augment|noise|(?<![a-z])(wd|l1|l2|reg)(?![a-z])", re.I
)


def for_short_trials(start: Start, peers: Sequence[Trial], seed: int) -> Iterator[Settings]:
    """Yield the baseline at the searched learning rate, and then samples from TPE or Sobol."""
    if start.lr and start.own and start.own.keys() >= start.space.keys():
        yield _clamp(start.space, start.own | {"lr": start.lr})
    if sum(trial.state == "complete" for trial in peers) >= _MIN_TRIALS_FOR_TPE:
        yield from sampling.tpe_samples(_narrow_lr(start, _BAND_WIDENING), peers, seed)
    yield from sampling.sobol_samples(_narrow_lr(start, 1), seed)


def for_long_trials(
    start: Start, peers: Sequence[Trial], shorter: Sequence[Trial], capacity: int, seed: int
) -> Iterator[Settings]:
    """Yield the best shorter trials' settings until half of `capacity` is used, and then TPE's.

    A regulariser helps only in a long run, so every second trial is a strongly regularised one.
    """
    if (
        len(peers) >= capacity / 2
        and sum(t.state == "complete" for t in peers) >= _MIN_LONG_TRIALS_FOR_TPE
    ):
        yield from sampling.tpe_samples(_narrow_lr(start, _BAND_WIDENING), peers, seed)
    ranked = [trial.settings for trial in _best_first(shorter)]
    if 2 * sum(_is_regularised(start.space, trial.settings) for trial in peers) < len(peers):
        yield from (settings for settings in ranked if _is_regularised(start.space, settings))
    yield from ranked


def _best_first(trials: Sequence[Trial]) -> list[Trial]:
    """Sort trials by score. Scores at different rungs are not comparable, so rungs take turns."""
    complete = sorted((t for t in trials if t.state == "complete"), key=lambda t: t.score)
    rungs = sorted({trial.rung for trial in complete})
    turns = itertools.zip_longest(*([t for t in complete if t.rung == r] for r in rungs))
    return [trial for turn in turns for trial in turn if trial]


def _is_regularised(space: Space, settings: Settings) -> bool:
    """Whether the regularisers are, on average, in the upper half of their ranges."""
    positions = []
    for name in filter(REGULARISER.search, space):
        dimension, value = space[name], settings[name]
        if isinstance(dimension, Range):
            positions.append(dimension.position(float(value or 0)))
        elif isinstance(value, int | float):
            numbers = [each for each in dimension if isinstance(each, int | float)]
            positions.append(sorted(numbers).index(value) / max(1, len(numbers) - 1))
    return bool(positions) and statistics.fmean(positions) > 0.5


def _narrow_lr(start: Start, widening: float) -> Space:
    """Return the space with `lr` limited to the search's band, widened by this factor."""
    lr_range = start.space.get("lr")
    if start.band and isinstance(lr_range, Range):
        low = max(lr_range.low, start.band[0] / widening)
        high = min(lr_range.high, start.band[1] * widening)
        if low < high:
            return start.space | {"lr": replace(lr_range, low=low, high=high)}
    return start.space


def _clamp(space: Space, settings: Settings) -> Settings:
    """Return the nearest settings that lie inside the space."""
    clamped: Settings = {}
    for name, dimension in space.items():
        value = settings[name]
        if isinstance(dimension, Range):
            is_number = isinstance(value, int | float)
            clamped[name] = dimension.clamp(float(value or 0) if is_number else dimension.high)
        else:
            clamped[name] = value if value in dimension else dimension[0]
    return clamped
