"""The final check: whether a study's winner really beats the baseline, or was only lucky."""

import statistics
from dataclasses import dataclass

from trainprobe.trials.comparison import beats_baseline
from trainprobe.tuning.ablation import AdvisedChanges
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, Trial


@dataclass(frozen=True, kw_only=True)
class FinalCheck:
    winner: Trial
    advice: AdvisedChanges
    #: The trials of the advised settings on new seeds.
    checks: list[Trial]
    #: The trials of the baseline on the same seeds.
    baseline_checks: list[Trial]
    #: Whether the advised settings passed the check.
    is_adopted: bool

    @property
    def score(self) -> float:
        return statistics.fmean(trial.score for trial in self.checks)

    @property
    def has_answer(self) -> bool:
        """Whether either the winner or the baseline can be recommended."""
        return self.is_adopted or any(trial.state == "complete" for trial in self.baseline_checks)

    @property
    def baseline_score(self) -> float | None:
        """`None` if the baseline was not trained, or raised an error."""
        trials = self.baseline_checks
        if not trials or any(trial.state == "failed" for trial in trials):
            return None
        return statistics.fmean(trial.score for trial in trials)


def check_result(study: Study, start: Start) -> FinalCheck | None:
    """Judge a finished study. Return `None` if none of its candidates completed."""
    if not ((winner := study.winner) and (advice := study.advice)):
        return None
    plan, baseline = study.plan(study.budget), start.own or {}
    seeds = range(1, plan.check_seeds + 1)
    checks, baseline_checks = (
        [trial for seed in seeds if (trial := study.find(role, settings, plan.check, seed))]
        for role, settings in (("candidate", advice.settings), ("own", baseline))
    )
    is_adopted = all(trial.state == "complete" for trial in checks)
    if is_adopted and baseline_checks:
        on_study_seed = study.find("own", baseline, winner.rung, 0)
        gain_in_search = on_study_seed.score - winner.score if on_study_seed else None
        is_adopted = beats_baseline(checks, baseline_checks, gain_in_search)
    return FinalCheck(
        winner=winner,
        advice=advice,
        checks=checks,
        baseline_checks=baseline_checks,
        is_adopted=is_adopted,
    )
