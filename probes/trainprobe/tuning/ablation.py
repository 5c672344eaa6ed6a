"""Which of the winner's changes to advise: those whose effect can be told from chance.

The search's trials show that for some settings. Each other one goes back to the user's value,
unless an *ablation* ends clearly worse: the winner again, without that change.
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
#: A trial on the study's own seed, by its role, settings and halvings.
Find = Callable[[str, Settings, int], Trial | None]


@dataclass(kw_only=True)
class Advice:
    #: Those that are left out stay as the user has them.
    settings: Settings
    #: Those that the winner had changed, and that are left out.
    kept: list[str] = field(default_factory=list)
    #: Changes that are advised, though the trials cannot tell which of them matter.
    unproved: list[str] = field(default_factory=list)
    #: Trials that must end before this is final.
    awaits: list[dict[str, Any]] = field(default_factory=list)


def advise(
    start: Start, winner: Trial, trials: Sequence[Trial], find: Find, halvings: int, most: int
) -> Advice:
    """From the search's `trials`, and at `most` so many ablations of this length."""
    advice, own = Advice(settings=winner.settings), start.own
    if own is None:
        return advice
    changed = [name for name, value in winner.settings.items() if own.get(name, ...) != value]
    twin = find("candidate", winner.settings, halvings)
    shown = _shown(start, winner, trials, halvings)
    # A launched trial's command needs a value for each setting.
    unclear = [
        name for name in changed if name not in shown and (name in own or not start.commands)
    ]
    unclear = importance.weakest_first(start.space, trials, unclear)

    # One at a time, or first all together if there are too many for that.
    groups = [unclear] * (len(unclear) > most) + [[name] for name in unclear]
    for group in groups:
        kept = [*advice.kept, *group]
        if len(kept) == len(changed) or set(group) & set(advice.kept):
            continue  # the check compares the last change with the user's settings
        if not (most and twin and twin.scores):
            break
        most -= 1
        settings = {name: value for name, value in winner.settings.items() if name not in kept}
        baseline, ablation = find("own", own, halvings), find("candidate", settings, halvings)
        if not (baseline and baseline.outcome and ablation and ablation.outcome):
            advice.awaits = [
                {
                    "role": "candidate",
                    "settings": settings,
                    "halvings": halvings,
                    "is_ablation": True,
                },
                {"role": "own", "settings": own, "halvings": halvings},
            ]
            return advice
        if not _is_clearly_worse(ablation, twin, baseline):
            advice.settings, advice.kept = settings, kept
        elif len(group) == 1:
            shown.update(group)
    if len(changed) - len(advice.kept) > 1:
        advice.unproved = [name for name in changed if name not in (*shown, *advice.kept)]
    return advice


def _shown(start: Start, winner: Trial, trials: Sequence[Trial], halvings: int) -> set[str]:
    """The settings whose effect the study has seen already."""
    shown = set(importance.effects(start.space, trials))
    own_lr = (start.own or {}).get("lr")
    if start.band and start.lr and not math.isclose(start.lr, float(own_lr or 0), rel_tol=0.01):
        shown.add("lr")  # the trials stay near the rate search's answer, which is another
    # A regulariser may pay only in a long run. Then a short ablation would rule it out wrongly.
    short = {str(trial.settings): trial.score for trial in trials if trial.halvings == halvings}
    behind = short.get(str(winner.settings), -math.inf)
    if any(
        short.get(str(trial.settings), math.inf) < behind and beats(winner, trial)
        for trial in trials
        if trial.halvings == winner.halvings and trial.scores
    ):
        shown.update(filter(REGULARISER.search, start.space))
    return shown


def _is_clearly_worse(ablation: Trial, winner: Trial, baseline: Trial) -> bool:
    gain = baseline.score - winner.score if baseline.scores else 0
    return beats(winner, ablation) and ablation.score - winner.score > _SHARE_OF_GAIN * gain
