"""Finds which settings mattered, by forward selection on the scores' ranks, with an F-test."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainprobe.tuning.space import Dimension, Range, Space
from trainprobe.tuning.trial import Trial

MIN_TRIALS = 6
# The probability of reporting any effect when no setting has one.
_SIGNIFICANCE = 0.05
Floats = NDArray[np.float64]


def by_rung(trials: Sequence[Trial]) -> dict[int, list[Trial]]:
    """Group by rung the trials that are evidence about their settings."""
    rungs: dict[int, list[Trial]] = {}
    for trial in trials:
        if trial.state in ("complete", "diverged", "stopped"):
            rungs.setdefault(trial.rung, []).append(trial)
    return rungs


def effects(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """Return `shares_explained` over all rungs. A longer rung's share replaces a shorter one's."""
    shares: dict[str, float] = {}
    for _, peers in sorted(by_rung(trials).items(), reverse=True):
        if len(peers) >= MIN_TRIALS:
            shares |= shares_explained(space, peers)
    return shares


def weakest_first(space: Space, trials: Sequence[Trial], names: list[str]) -> list[str]:
    """Sort settings by falling p-value, at the rung that has the most trials."""
    peers = max(by_rung(trials).values(), key=len)
    ranks, mean = _ranks(peers), np.ones((len(peers), 1))

    def p_value(name: str) -> float:
        columns = np.hstack([mean, _columns(space[name], [t.settings[name] for t in peers])])
        return _p_value(_fit(mean, ranks), _fit(columns, ranks))

    return sorted(names, key=p_value, reverse=True)


def shares_explained(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """Return the share of the ranks' variance that each significant setting explains."""
    ranks = _ranks(trials)
    columns = {name: _columns(space[name], [t.settings[name] for t in trials]) for name in space}
    chosen, shares = np.ones((len(trials), 1)), dict[str, float]()
    total, _ = _fit(chosen, ranks)
    while columns and (before := _fit(chosen, ranks))[0] > 1e-9:
        fits = {name: _fit(np.hstack([chosen, extra]), ranks) for name, extra in columns.items()}
        p_values = {name: _p_value(before, fit) for name, fit in fits.items()}
        best = min(p_values, key=p_values.__getitem__)
        if p_values[best] > _SIGNIFICANCE / len(space):
            break
        shares[best] = (before[0] - fits[best][0]) / total
        chosen = np.hstack([chosen, columns.pop(best)])
    return shares


def _ranks(trials: Sequence[Trial]) -> Floats:
    scores = np.array([trial.score for trial in trials])
    # A stopped trial is only known to be in the worse half, so place it in the middle of that.
    if (is_known := np.isfinite(scores)).any():
        scores[[trial.state == "stopped" for trial in trials]] = np.quantile(scores[is_known], 0.75)
    ranks: Floats = ((scores[:, None] > scores).sum(1) + (scores[:, None] >= scores).sum(1)) / 2
    return ranks


def _columns(dimension: Dimension, values: list[object]) -> Floats:
    """Return the regressors: a parabola for a range, or a one-hot encoding for choices."""
    if isinstance(dimension, Range):
        positions = np.array([dimension.position(value) for value in np.array(values, float)])
        return np.column_stack([positions, positions**2])
    return np.array([[value == choice for choice in dimension] for value in values], float)


def _fit(columns: Floats, ranks: Floats) -> tuple[float, int]:
    """Fit by least squares. Return the squared error and its degrees of freedom."""
    weights, _, rank, _ = np.linalg.lstsq(columns, ranks)
    return float(np.square(columns @ weights - ranks).sum()), len(ranks) - int(rank)


def _p_value(before: tuple[float, int], after: tuple[float, int]) -> float:
    """Run an F-test between two nested fits."""
    from scipy.special import fdtrc  # slow to load

    added, left = before[1] - after[1], after[1]
    if not added or left < 2:
        return 1.0
    ratio = max(0, before[0] - after[0]) / added / max(after[0] / left, 1e-12)
    return float(fdtrc(added, left, ratio))
