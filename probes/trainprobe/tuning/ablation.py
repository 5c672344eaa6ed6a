"""Decides which of the winner's changes to advise: only those whose effect is clear.

For some settings, the search's trials already show an effect. Each other setting gets an
*ablation*: the winner is trained again, with that setting at its baseline value. Unless the
ablation is clearly worse, the change is dropped.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainprobe.trials.comparison import beats
from trainprobe.tuning import importance
from trainprobe.tuning.choosing import REGULARISER
from trainprobe.tuning.space import Settings
from trainprobe.tuning.trial import Start, Trial

# An ablation is clearly worse if it loses this share of the winner's gain, and 1% of its score.
_SHARE_OF_GAIN = 0.1
#: Looks up a trial on the study's seed, by its role, settings and rung.
FindTrial = Callable[[str, Settings, int], Trial | None]


@dataclass(kw_only=True)
class AdvisedChanges:
    #: The advised values. A setting that is missing keeps its baseline value.
    settings: Settings
    #: The settings that the winner had changed, but that showed no effect.
    reverted: list[str] = field(default_factory=list)
    #: The changes that are advised although the trials could not test them separately.
    untested: list[str] = field(default_factory=list)
    #: The trials that must finish before this advice is final, as arguments for `Trial`.
    pending: list[dict[str, Any]] = field(default_factory=list)


def advise(
    start: Start,
    winner: Trial,
    trials: Sequence[Trial],
    find: FindTrial,
    rung: int,
    max_ablations: int,
) -> AdvisedChanges:
    """Work out the advice from the search's `trials`, and from ablations at this rung."""
    advice, baseline = AdvisedChanges(settings=winner.settings), start.own
    if baseline is None:
        return advice
    changed = [name for name, value in winner.settings.items() if baseline.get(name, ...) != value]
    winner_at_rung = find("candidate", winner.settings, rung)
    effective = _with_known_effect(start, winner, trials, rung)
    # A launched command needs a value for every setting, so it can only revert to a known one.
    unclear = [n for n in changed if n not in effective and (n in baseline or not start.commands)]
    unclear = importance.weakest_first(start.space, trials, unclear)

    groups = [[name] for name in unclear]
    if len(unclear) > max_ablations:  # too many to test one at a time, so try all at once first
        groups.insert(0, unclear)
    remaining = max_ablations
    for group in groups:
        reverted = [*advice.reverted, *group]
        if len(reverted) == len(changed) or set(group) & set(advice.reverted):
            continue  # the last change needs no ablation: the check compares it with the baseline
        if not (remaining and winner_at_rung and winner_at_rung.scores):
            break
        remaining -= 1
        settings = {name: value for name, value in winner.settings.items() if name not in reverted}
        baseline_trial, ablation = find("own", baseline, rung), find("candidate", settings, rung)
        if not (baseline_trial and baseline_trial.outcome and ablation and ablation.outcome):
            advice.pending = [
                {"role": "candidate", "settings": settings, "rung": rung, "is_ablation": True},
                {"role": "own", "settings": baseline, "rung": rung},
            ]
            return advice
        if not _is_clearly_worse(ablation, winner_at_rung, baseline_trial):
            advice.settings, advice.reverted = settings, reverted
        elif len(group) == 1:
            effective.update(group)
    if len(changed) - len(advice.reverted) > 1:
        advice.untested = [name for name in changed if name not in (*effective, *advice.reverted)]
    return advice


def _with_known_effect(start: Start, winner: Trial, trials: Sequence[Trial], rung: int) -> set[str]:
    """Return the settings whose effect the study has already seen, and that need no ablation."""
    effective = set(importance.effects(start.space, trials))
    baseline_lr = (start.own or {}).get("lr") or 0
    if start.band and start.lr and not math.isclose(start.lr, float(baseline_lr), rel_tol=0.01):
        effective.add("lr")  # the learning rate search has already rejected the baseline's
    # A regulariser may help only in a long run, so a short ablation would wrongly drop it. The
    # sign of that is a winner that overtook a trial which had led it at the shorter length.
    short_scores = {str(trial.settings): trial.score for trial in trials if trial.rung == rung}
    winner_short_score = short_scores.get(str(winner.settings), -math.inf)
    if any(
        short_scores.get(str(trial.settings), math.inf) < winner_short_score
        and beats(winner, trial)
        for trial in trials
        if trial.rung == winner.rung and trial.scores
    ):
        effective.update(filter(REGULARISER.search, start.space))
    return effective


def _is_clearly_worse(ablation: Trial, winner: Trial, baseline: Trial) -> bool:
    gain = baseline.score - winner.score if baseline.scores else 0
    return beats(winner, ablation) and ablation.score - winner.score > _SHARE_OF_GAIN * gain
