"""Whether a study's winner is better than the user's own settings, or was only lucky."""

import statistics
from dataclasses import dataclass

from trainprobe.trials.comparison import beats_baseline
from trainprobe.tuning.ablation import Advice
from trainprobe.tuning.study import Study
from trainprobe.tuning.trial import Start, Trial


@dataclass(frozen=True, kw_only=True)
class Verdict:
    winner: Trial
    advice: Advice
    #: The advised settings' trials on other seeds, and the user's on the same.
    checks: list[Trial]
    own_checks: list[Trial]
    is_adopted: bool

    @property
    def score(self) -> float:
        return statistics.fmean(trial.score for trial in self.checks)

    @property
    def has_answer(self) -> bool:
        """Whether the winner, or else the user's own settings, can be recommended."""
        return self.is_adopted or any(trial.state == "complete" for trial in self.own_checks)

    @property
    def own_score(self) -> float | None:
        """`None` if the user's settings were not tried, or ended in an error."""
        if not self.own_checks or any(trial.state == "failed" for trial in self.own_checks):
            return None
        return statistics.fmean(trial.score for trial in self.own_checks)


def judge(study: Study, start: Start) -> Verdict | None:
    """Of a study that is over. `None` if no candidate trained to its end."""
    if not ((winner := study.winner) and (advice := study.advice)):
        return None
    plan = study.plan(study.budget)
    seeds = range(1, plan.check_seeds + 1)
    checks, own = (
        [trial for seed in seeds if (trial := study.find(role, settings, plan.check, seed))]
        for role, settings in (("candidate", advice.settings), ("own", start.own or {}))
    )
    is_adopted = all(trial.state == "complete" for trial in checks)
    if is_adopted and own:
        first = study.find("own", start.own or {}, winner.halvings, 0)
        is_adopted = beats_baseline(checks, own, first.score - winner.score if first else None)
    return Verdict(
        winner=winner, advice=advice, checks=checks, own_checks=own, is_adopted=is_adopted
    )
