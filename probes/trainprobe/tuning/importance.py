"""Which settings mattered: forward selection on the ranks of the scores, with an F-test."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainprobe.tuning.space import Dimension, Range, Space
from trainprobe.tuning.trial import Trial

FEWEST_TRIALS = 6
# The chance of naming any setting, if none matters.
_LEVEL = 0.05
Floats = NDArray[np.float64]


def by_length(trials: Sequence[Trial]) -> dict[int, list[Trial]]:
    """Those that say something of their settings, by their halvings."""
    lengths: dict[int, list[Trial]] = {}
    for trial in trials:
        if trial.state in ("complete", "diverged", "stopped"):
            lengths.setdefault(trial.halvings, []).append(trial)
    return lengths


def effects(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """The shares of the settings that mattered at any length. The longest has the last word."""
    shares: dict[str, float] = {}
    for _, alike in sorted(by_length(trials).items(), reverse=True):
        if len(alike) >= FEWEST_TRIALS:
            shares |= shares_explained(space, alike)
    return shares


def weakest_first(space: Space, trials: Sequence[Trial], names: list[str]) -> list[str]:
    """By the chance that a setting has no effect, at the length that has the most trials."""
    alike = max(by_length(trials).values(), key=len)
    ranks, mean = _ranks(alike), np.ones((len(alike), 1))

    def chance(name: str) -> float:
        columns = np.hstack([mean, _columns(space[name], [t.settings[name] for t in alike])])
        return _chance(_fit(mean, ranks), _fit(columns, ranks))

    return sorted(names, key=chance, reverse=True)


def shares_explained(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """For each setting that mattered, the share of the ranks' variance that it adds."""
    ranks = _ranks(trials)
    columns = {name: _columns(space[name], [t.settings[name] for t in trials]) for name in space}
    chosen, shares = np.ones((len(trials), 1)), dict[str, float]()
    total, _ = _fit(chosen, ranks)
    while columns and (before := _fit(chosen, ranks))[0] > 1e-9:
        fits = {name: _fit(np.hstack([chosen, own]), ranks) for name, own in columns.items()}
        chances = {name: _chance(before, fit) for name, fit in fits.items()}
        best = min(chances, key=chances.__getitem__)
        if chances[best] > _LEVEL / len(space):
            break
        shares[best] = (before[0] - fits[best][0]) / total
        chosen = np.hstack([chosen, columns.pop(best)])
    return shares


def _ranks(trials: Sequence[Trial]) -> Floats:
    scores = np.array([trial.score for trial in trials])
    # Of one that was stopped, it is known only that it lay somewhere in the worse half.
    if (is_known := np.isfinite(scores)).any():
        scores[[trial.state == "stopped" for trial in trials]] = np.quantile(scores[is_known], 0.75)
    ranks: Floats = ((scores[:, None] > scores).sum(1) + (scores[:, None] >= scores).sum(1)) / 2
    return ranks


def _columns(dimension: Dimension, values: list[object]) -> Floats:
    """A parabola over a range, and a level for each choice."""
    if isinstance(dimension, Range):
        places = np.array([dimension.place(value) for value in np.array(values, float)])
        return np.column_stack([places, places**2])
    return np.array([[value == choice for choice in dimension] for value in values], float)


def _fit(columns: Floats, ranks: Floats) -> tuple[float, int]:
    """The squared error, and its degrees of freedom."""
    weights, _, rank, _ = np.linalg.lstsq(columns, ranks)
    return float(np.square(columns @ weights - ranks).sum()), len(ranks) - int(rank)


def _chance(before: tuple[float, int], after: tuple[float, int]) -> float:
    from scipy.special import fdtrc  # slow to load

    added, left = before[1] - after[1], after[1]
    if not added or left < 2:
        return 1.0
    ratio = max(0, before[0] - after[0]) / added / max(after[0] / left, 1e-12)
    return float(fdtrc(added, left, ratio))
