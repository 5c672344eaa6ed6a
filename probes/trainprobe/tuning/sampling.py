"""Samples settings with Optuna. Each call builds a new Optuna study, so no state is kept."""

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

# A small space keeps giving the same settings, so the draws must be limited.
_MAX_DRAWS, _MAX_TPE_DRAWS = 256, 4


def distributions(space: Space) -> "dict[str, BaseDistribution]":
    from optuna import distributions as kinds

    def convert(dimension: Range | tuple[object, ...]) -> "BaseDistribution":
        if not isinstance(dimension, Range):
            return kinds.CategoricalDistribution(dimension)  # type: ignore[arg-type]
        if dimension.integer:
            return kinds.IntDistribution(int(dimension.low), int(dimension.high), dimension.log)
        return kinds.FloatDistribution(dimension.low, dimension.high, dimension.log)

    return {name: convert(dimension) for name, dimension in space.items()}


@cache
def load() -> None:
    """Do the slow imports now, so that a caller does not wait for them while it holds a lock."""
    next(sobol_samples({"x": Range(low=0, high=1)}, 0))


def sobol_samples(space: Space, seed: int) -> Iterator[Settings]:
    """Yield a Sobol sequence, any prefix of which covers the space evenly."""
    import optuna

    with warnings.catch_warnings(action="ignore"):  # the sampler calls itself experimental
        sampler = optuna.samplers.QMCSampler(scramble=True, seed=seed)
    # The sampler infers the space from a finished trial, so give it a dummy.
    corner = {n: d.low if isinstance(d, Range) else d[0] for n, d in space.items()}
    return _sample(space, sampler, [_optuna_trial(space, corner, 0)], _MAX_DRAWS)


def tpe_samples(space: Space, trials: Sequence[Trial], seed: int) -> Iterator[Settings]:
    """Yield TPE's proposals. Running trials count as bad, so that parallel trials spread out."""
    import optuna

    inside = (t for t in trials if all(t.settings[name] in space[name] for name in space))
    history = [_optuna_trial(space, trial.settings, trial.score) for trial in inside]
    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(
            seed=(seed + len(trials)) % 2**32, n_startup_trials=1, multivariate=True
        )
    return _sample(space, sampler, history, _MAX_TPE_DRAWS)


def _optuna_trial(space: Space, settings: Settings, score: float) -> "FrozenTrial":
    import optuna

    return optuna.trial.create_trial(
        params=settings, distributions=distributions(space), value=score
    )


def _sample(
    space: Space, sampler: "BaseSampler", history: "list[FrozenTrial]", count: int
) -> Iterator[Settings]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # silence "A new study created"
    study = optuna.create_study(study_name="study", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(history)
    for _ in range(count):
        drawn = study.ask(distributions(space)).params
        yield {
            n: d.rounded(drawn[n]) if isinstance(d, Range) else drawn[n] for n, d in space.items()
        }
