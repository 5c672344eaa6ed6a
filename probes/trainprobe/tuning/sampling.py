"""New settings to try, from Optuna's samplers. Each call makes its Optuna study anew."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from trainprobe.tuning.space import Range, Settings, Space
from trainprobe.tuning.trial import Trial

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
    from optuna.samplers import BaseSampler
    from optuna.trial import FrozenTrial

# A space of few choices gives the same settings again and again.
_MOST_DRAWS, _MOST_TPE_DRAWS = 256, 4


def distributions(space: Space) -> "dict[str, BaseDistribution]":
    from optuna import distributions as kinds

    def one(dimension: Range | tuple[object, ...]) -> "BaseDistribution":
        if not isinstance(dimension, Range):
            return kinds.CategoricalDistribution(dimension)  # type: ignore[arg-type]
        if dimension.integer:
            return kinds.IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
        return kinds.FloatDistribution(dimension.low, dimension.high, dimension.log)

    return {name: one(dimension) for name, dimension in space.items()}


@cache
def load() -> None:
    """The first draw imports for seconds, which a caller may not want to wait for under a lock."""
    next(spread_out({"x": Range(low=0, high=1)}, 0))


def spread_out(space: Space, seed: int) -> Iterator[Settings]:
    """A Sobol sequence, which covers the space evenly wherever it is cut off."""
    import optuna

    with warnings.catch_warnings(action="ignore"):  # the sampler calls itself experimental
        sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
    # It takes its space from a trial that has ended.
    corner = {n: d.low if isinstance(d, Range) else d[0] for n, d in space.items()}
    return _draws(space, sampler, [_told(space, corner, 0)], _MOST_DRAWS)


def promising(space: Space, trials: Sequence[Trial], seed: int) -> Iterator[Settings]:
    """From TPE. Trials that still run count as bad, so that parallel ones spread out."""
    import optuna

    inside = (t for t in trials if all(t.settings[name] in space[name] for name in space))
    told = [_told(space, trial.settings, trial.score) for trial in inside]
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(
            seed=(seed + len(trials)) % 2**32, n_startup_trials=1, multivariate=True
        )
    return _draws(space, sampler, told, _MOST_TPE_DRAWS)


def _told(space: Space, settings: Settings, score: float) -> "FrozenTrial":
    import optuna

    return optuna.trial.create_trial(
        params=settings, distributions=distributions(space), value=score
    )


def _draws(
    space: Space, sampler: "BaseSampler", told: "list[FrozenTrial]", count: int
) -> Iterator[Settings]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # or it announces the study
    study = optuna.create_study(study_name="study", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(told)
    for _ in range(count):
        drawn = study.ask(distributions(space)).params
        yield {
            n: d.rounded(drawn[n]) if isinstance(d, Range) else drawn[n] for n, d in space.items()
        }
