"""Train one long trial to test for overfitting. If it overfits, advise a run of that length."""

import math
import statistics
from dataclasses import replace

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import LrModel
from trainprobe.probes.lr_search.search import DECAY, RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict, decayed
from trainprobe.trials.comparison import is_better
from trainprobe.trials.trial import TrialResult
from trainprobe.words import counted, number

# The trial is this many times shorter than the real run.
_SHORTER = 8
#: The trial's cost, with its evaluation, in real runs.
COST = 7 / 6 / _SHORTER
# The predicted chance of overfitting from which the trial is worth its cost.
_MIN_CHANCE = 0.2
# The training loss must have fallen this many times as far as the held-out loss. A gap between
# the two is not enough, since `val` may simply be harder.
_MIN_DECREASE_RATIO = 1.5


def is_suspect(model: LrModel, facts: RunFacts) -> bool:
    return model.overfitting.chance(facts) >= _MIN_CHANCE


def shorten(model: LrModel, search: RungSearch, verdict: LrVerdict) -> LrVerdict:
    """Return a verdict for a run an eighth as long if that is better, and otherwise `verdict`."""
    steps = round(search.facts.steps / _SHORTER)
    earlier = [rung for rung in search.rungs if rung.has_learned and 3 * rung.steps <= steps]
    reading = search.reading()
    if not (
        verdict.lr and earlier and reading and search.runner.budget.affords(search.cost(steps))
    ):
        return verdict
    rung = earlier[-1]
    reading = replace(reading, steps=rung.steps, centre=rung.centre(), progress=rung.progress)
    facts = replace(search.facts, steps=steps, passes=search.facts.passes / _SHORTER)
    if facts.decays:
        power = round(Forecast.of(model, model.search, facts, reading).answer)
    else:
        power = round(decayed(model, facts, reading))
    # To compare it with full runs, evaluate it on the same batches.
    scored = search.spec(search.facts.steps if verdict.measured else steps).score_examples
    changes = {"schedule": DECAY, "score_examples": scored}
    spec = search.spec(steps, power).model_copy(update=changes)
    trial = search.runner.run(spec, f"{number(2.0**power)}, {counted(steps, 'step')}")
    if not (trial.scores and search.spec(rung.steps).score_examples):
        return verdict

    measured = None
    if verdict.measured and (full_runs := search.deciding):
        measured = trial.score, verdict.measured[1]
        is_best = is_better(trial, full_runs.trials[full_runs.best]) and trial.score < measured[1]
    else:
        # At a far lower learning rate, the full run would get no further than this trial did.
        goes_further = verdict.lr * _SHORTER > 2.0**power
        is_best = goes_further and _overfits(rung.trials[rung.best], trial)
    if not is_best:
        return verdict
    return LrVerdict(
        lr=float(f"{2.0**power:.3g}"),
        adds_decay=True,
        steps=steps,
        plain_lr=verdict.plain_lr or verdict.lr,
        diverged_at=verdict.diverged_at,
        trial_steps=steps,
        confidence="medium" if measured else "low",
        gain=1 - measured[0] / measured[1] if measured and 0 < measured[1] < math.inf else None,
        measured=measured,
    )


def _overfits(short: TrialResult, long: TrialResult) -> bool:
    """Return whether the longer trial's extra steps mostly improved only the training loss."""
    gained = short.score - statistics.fmean(long.scores[: len(short.scores)])
    before, after = (statistics.fmean(t.losses[len(t.losses) * 3 // 4 :]) for t in (short, long))
    return long.score - after > max(gained, 0) and before - after > _MIN_DECREASE_RATIO * gained
