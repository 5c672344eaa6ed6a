"""Whether a study's winner is better than the user's own settings, or was only lucky."""

import math
import statistics
from dataclasses import dataclass

from trainprobe.trials.comparison import beats
from trainprobe.trials.trial import TrialResult
from trainprobe.tuning.study import Study, plan_for
from trainprobe.tuning.trial import Start, Trial

# The one-sided level of the test over seeds.
_LEVEL = 0.1


@dataclass(frozen=True, kw_only=True)
class Verdict:
    winner: Trial
    #: The winner's trials on other seeds, and the user's on the same.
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
    if (winner := study.winner) is None:
        return None
    plan = plan_for(study.budget, start)
    seeds = range(1, plan.check_seeds + 1)
    checks, own = (
        [trial for seed in seeds if (trial := study.find(role, settings, plan.check, seed))]
        for role, settings in (("candidate", winner.settings), ("own", start.own or {}))
    )
    is_adopted = all(trial.state == "complete" for trial in checks)
    if is_adopted and own:
        first = study.find("own", start.own or {}, winner.halvings, 0)
        gains = [theirs.score - ours.score for ours, theirs in zip(checks, own, strict=True)]
        is_adopted = all(map(_beats, checks, own)) and _is_beyond_luck(
            gains, first.score - winner.score if first else None
        )
    return Verdict(winner=winner, checks=checks, own_checks=own, is_adopted=is_adopted)


def _beats(one: Trial, other: Trial) -> bool:
    ours, theirs = (t.outcome.scores if t.outcome else [] for t in (one, other))
    if ours and theirs and len(ours) != len(theirs):  # a setting changed the batches
        ours, theirs = [one.score], [other.score]
    first, second = (TrialResult(state="complete", losses=[], scores=s) for s in (ours, theirs))
    return beats(first, second)


def _is_beyond_luck(gains: list[float], lucky_gain: float | None) -> bool:
    """Student's test. The gain for which the winner was picked counts towards the spread alone."""
    from scipy.special import stdtrit  # slow to load

    seen = [gain for gain in (*gains, lucky_gain) if gain is not None and math.isfinite(gain)]
    if len(seen) < 2 or math.inf in gains:
        return True
    error = statistics.stdev(seen) / math.sqrt(len(gains))
    return bool(statistics.fmean(gains) > stdtrit(len(seen) - 1, 1 - _LEVEL) * error)
