"""The general tuners, as Optuna ships them. They are not charged for validating."""

from collections.abc import Iterator

import optuna

from benchmarks.tuning.training import NINTHS, Runs, Settings
from trainprobe.tuning.sampling import distributions
from trainprobe.tuning.space import as_entries, parse_space

PEERS = ("random search", "TPE", "TPE with Hyperband")
BUDGETS = (3, 30)


def answers(peer: str, runs: Runs, space: dict[str, str], seed: int) -> Iterator[Settings]:
    """The best finished trial within each of `BUDGETS`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.RandomSampler if peer == PEERS[0] else optuna.samplers.TPESampler
    study = optuna.create_study(
        study_name=f"seed {seed}",  # Hyperband draws its brackets from the name
        sampler=sampler(seed=seed),
        pruner=optuna.pruners.HyperbandPruner(NINTHS[0], NINTHS[-1]),
    )
    ninths = 0
    for budget in BUDGETS:
        while ninths + 9 <= 9 * budget:
            trial = study.ask(distributions(parse_space(as_entries(space))))
            for ninth, loss in runs.losses(trial.params, seed):
                trial.report(loss, ninth)
                if ninth == 9:
                    study.tell(trial, loss)
                elif peer == PEERS[2] and trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
            ninths += ninth
        yield study.best_params
