"""The peak rate for the real run, from short trainings that each hold its whole schedule.

`search_policy` picks the trials, `search_bench` runs them, and `search_verdict` reads them.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

from trainprobe.measure.gains import rehearse_gains
from trainprobe.options.lr_search import LrSearch
from trainprobe.probes.lr_search.advice import WarmUp, check_warm_up, clip_for
from trainprobe.probes.lr_search.bench import OutOfTime, TrainingBench
from trainprobe.probes.lr_search.policy import MOST_PLANNED, USUAL_SHARE, Search
from trainprobe.probes.lr_search.report import TRIALS_CHART, draw_conclusion, explain, scores_chart
from trainprobe.probes.lr_search.round import Outcome
from trainprobe.probes.lr_search.verdict import Verdict, conclude, deciding_round
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

# Without a `budget`: the share of the real run past which only a hard case goes, and the most.
_USUAL_BUDGET, _HARD_BUDGET = 0.25, 0.5
_FALLBACK_RATE = 1e-3


@dataclass(frozen=True)
class Result:
    """For a probe that builds on this one. `spent` is a share of the real run."""

    verdict: Verdict
    warm_up: WarmUp | None
    clip: float | None
    spent: float


def run(options: LrSearch, context: ProbeContext) -> Result:
    """Leaves the trainer as it found it."""
    context.note_assumed_length()
    context.out.chart("scores", scores_chart("attempts"))
    context.out.chart("trials", TRIALS_CHART)
    real_steps = context.schedule.steps
    shares = (options.budget or _USUAL_BUDGET, options.budget or _HARD_BUDGET)
    usual, most = (min(share * real_steps, options.max_steps) for share in shares)
    gains = rehearse_gains(context.trainer.optimizers, real_steps)
    bench = TrainingBench(context, usual, most, options.max_seconds)
    bench.pretrained = options.checkpoint is not None
    search = Search(bench, min(most, USUAL_SHARE * real_steps, MOST_PLANNED), real_steps)
    with suppress(OutOfTime):
        search.run(round(math.log2(context.trainer.rates.own or _FALLBACK_RATE)))
    verdict, last = conclude(search.rounds, real_steps, gains), deciding_round(search.rounds)
    warm_up = None
    if verdict.lr and last:
        with suppress(OutOfTime):
            warm_up = check_warm_up(bench, verdict.lr, search.scout_steps, last.leader)
    basis = last and bench.runner.evaluator(bench.spec(last.steps).score_examples).basis

    limit = "max_steps" if most == options.max_steps else "budget"
    limit = "max_seconds" if bench.runner.budget.was_short_of_time else limit
    explain(context.out, verdict, search.rounds, limit)
    if basis and basis != "score" and context.trainer.workload.score:
        context.out.finding(
            "warning",
            "score_too_costly",
            f"`score` on all of `val` costs far more than a trial, so the {basis} ranked them "
            f"instead. Pass a smaller `val`, or raise `{limit}`.",
        )
    if warm_up == "needed" and verdict.lr:
        _advise_warm_up(context, verdict.lr)
    clip = _advise_clip(context, last.leader) if verdict.lr and last else None
    result = Result(verdict, warm_up, clip, bench.runner.budget.spent / context.run_examples)
    _publish(context, result)
    draw_conclusion(context.out, verdict, search.rounds, basis or "loss")
    return result


def _advise_warm_up(context: ProbeContext, lr: float) -> None:
    has_one = context.schedule.opening(1)[0] < 0.5
    context.out.finding(
        "note" if has_one else "warning",
        "warm_up_needed",
        f"Starting at {number(lr)} at once threw the loss up, and a ramp to it did so far less. "
        + ("Keep the schedule's warm-up." if has_one else "Add a warm-up to `schedule`."),
    )


def _advise_clip(context: ProbeContext, best: Outcome) -> float | None:
    if context.trainer.workload.clip is not None or not (clip := clip_for(best.gradient_norms)):
        return None
    context.out.finding(
        "note",
        "gradient_spikes",
        f"In the best trial, the gradient's norm leapt to {number(round(clip.spike))} times its "
        f"recent level. Set clip={number(clip.threshold)}, which leaves nine steps in ten alone.",
    )
    return clip.threshold


def _publish(context: ProbeContext, result: Result) -> None:
    out, verdict = context.out, result.verdict
    for name in ("lr", "lr_low", "lr_high", "diverged_at", "confidence"):
        out.value(name, getattr(verdict, name))
    out.value("warm_up", result.warm_up)
    out.value("clip", result.clip)
    out.value("trial_steps", verdict.trial_steps, "steps")
    out.value("extrapolation", verdict.extrapolation, "x")
    out.value("spent", result.spent, "runs")
