"""Which settings a study tries next at one length."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trainprobe.tuning import sampling
from trainprobe.tuning.space import Range, Settings, Space
from trainprobe.tuning.trial import Start, Trial

# TPE needs about this many results before it does better than an even spread.
_BEFORE_TPE = 8
# Among long trials it may begin sooner, since those that it starts from are good ones.
_PROMOTED = 4
# The rate search's band misses one best rate in five, so TPE may go this far past it.
_PAST_THE_BAND = 4
REGULARISER = re.compile(
    r"weight.?decay|drop|smooth|mixup|cutmix|augment|noise|(?<![a-z])(wd|l1|l2|reg)(?![a-z])", re.I
)


def new_settings(start: Start, rung: Sequence[Trial], seed: int) -> Iterator[Settings]:
    """For the shortest trials. The first is the user's own, at the rate search's answer."""
    if start.lr and start.own and start.own.keys() >= start.space.keys():
        yield _nearest(start.space, start.own | {"lr": start.lr})
    if sum(trial.state == "complete" for trial in rung) >= _BEFORE_TPE:
        yield from sampling.promising(_near_the_rate(start, _PAST_THE_BAND), rung, seed)
    yield from sampling.spread_out(_near_the_rate(start, 1), seed)


def longer_settings(
    start: Start, rung: Sequence[Trial], shorter: Sequence[Trial], room: int, seed: int
) -> Iterator[Settings]:
    """The best of the shorter trials fill half of the `room`, and TPE goes on from those.

    A regulariser pays only in a long run, so every second place goes to strong ones.
    """
    if len(rung) >= room / 2 and sum(t.state == "complete" for t in rung) >= _PROMOTED:
        yield from sampling.promising(_near_the_rate(start, _PAST_THE_BAND), rung, seed)
    ranked = [trial.settings for trial in _best_first(shorter)]
    if 2 * sum(_is_regularised(start.space, trial.settings) for trial in rung) < len(rung):
        yield from (settings for settings in ranked if _is_regularised(start.space, settings))
    yield from ranked


def _best_first(trials: Sequence[Trial]) -> list[Trial]:
    """Scores of different lengths do not compare, so the lengths take turns."""
    complete = sorted((t for t in trials if t.state == "complete"), key=lambda t: t.score)
    lengths = sorted({trial.halvings for trial in complete})
    turns = itertools.zip_longest(*([t for t in complete if t.halvings == h] for h in lengths))
    return [trial for turn in turns for trial in turn if trial]


def _is_regularised(space: Space, settings: Settings) -> bool:
    """Whether its regularisers lie, on average, in the upper half of their values."""
    places = []
    for name in filter(REGULARISER.search, space):
        dimension, value = space[name], settings[name]
        if isinstance(dimension, Range):
            places.append(dimension.place(float(value or 0)))
        elif isinstance(value, int | float):
            numbers = [each for each in dimension if isinstance(each, int | float)]
            places.append(sorted(numbers).index(value) / max(1, len(numbers) - 1))
    return bool(places) and statistics.fmean(places) > 0.5


def _near_the_rate(start: Start, widening: float) -> Space:
    rates = start.space.get("lr")
    if start.band and isinstance(rates, Range):
        low = max(rates.low, start.band[0] / widening)
        high = min(rates.high, start.band[1] * widening)
        if low < high:
            return start.space | {"lr": replace(rates, low=low, high=high)}
    return start.space


def _nearest(space: Space, settings: Settings) -> Settings:
    nearest: Settings = {}
    for name, dimension in space.items():
        value = settings[name]
        if isinstance(dimension, Range):
            is_number = isinstance(value, int | float)
            nearest[name] = dimension.nearest(float(value or 0) if is_number else dimension.high)
        else:
            nearest[name] = value if value in dimension else dimension[0]
    return nearest
