"""Compare growing the batch size with decaying the learning rate.

This follows Smith et al. (2017), "Don't decay the learning rate, increase the batch size". Three
runs have the same starting point and number of examples, and at each example the same ratio of
learning rate to batch size. One decays the learning rate, one grows the batch, and the hybrid does
some of each.
"""

import itertools
import math
import statistics
from typing import NamedTuple

import numpy as np

from trainprobe.errors import OptionError, WorkloadError
from trainprobe.options.batch_schedule import BatchSchedule
from trainprobe.probes.batch_fit.search import FitSearch
from trainprobe.probes.batch_schedule.growth_plan import (
    PlannedStep,
    in_words,
    plan_growth,
    stepwise,
)
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.evaluator import Evaluator
from trainprobe.trials.live import LiveRunner, TrialObserver
from trainprobe.trials.trial import TrialSpec
from trainprobe.words import number

_MAX_DEFAULT_STEPS, _SCORES_IN_A_RUN, _FIT_SECONDS = 2000, 20, 120.0
_POINTS_IN_A_PLAN = 200
# Growth is equivalent to decay only while a batch is a small part of the data and of the run.
_SHARE_OF_DATA, _SHARE_OF_RUN = 0.1, 0.02


class GrowthRun(NamedTuple):
    score: float
    updates: int
    seconds: float
    plan: list[PlannedStep]


def run(options: BatchSchedule, context: ProbeContext) -> None:
    steps = options.steps or min(context.schedule.steps, _MAX_DEFAULT_STEPS)
    shares = context.schedule.compressed(steps)
    if options.shape == "stepwise":
        shares = stepwise(steps, options.milestones, options.factor)
    largest = _largest_multiple(options, context, shares)
    max_micro_batch = _max_micro_batch(context, largest)
    if not context.trainer.can.accumulation:
        largest = min(largest, (max_micro_batch or 0) // context.batch_size)
    levels = int(math.log(max(1, largest), options.factor) + 1e-9)
    if not levels:
        raise WorkloadError(
            f"The workload cannot give a batch of {options.factor * context.batch_size:,}, and it "
            "cannot accumulate gradients because it takes the optimizer step itself. Lower "
            "`batch_size`, or give the factory a `batch_size` parameter."
        )
    caps = {"decay": 0, "hybrid": max(1, levels // 2), "growth": levels}
    _draw(context.out)
    runner, outcomes = LiveRunner(context, curves=None), {}
    evaluator = runner.evaluator(options.score_examples)
    untrained = statistics.fmean(evaluator.scores(context, [math.nan]) or [math.inf])
    plans = {
        name: plan_growth(shares, options.factor, options.factor ** caps[name]) for name in caps
    }
    for name, plan in plans.items():
        _record_plan(context, name, plan)
    for name, plan in plans.items():
        phases = itertools.groupby(step.multiple for step in plan)
        spec = TrialSpec(
            examples=steps * context.step_examples,
            largest_batch=max_micro_batch,
            schedule=tuple(step.share for step in plan),
            growth=tuple((multiple, len(list(phase))) for multiple, phase in phases),
            score_examples=options.score_examples,
        )
        scorer = _Scorer(name, plan, evaluator, context.step_examples)
        result = runner.run(spec, f"with {name}", scorer)
        outcomes[name] = GrowthRun(result.score, len(result.losses), result.measured, plan)
    context.out.value("max_batch_size", context.step_examples * options.factor**levels, "examples")
    _report(options, context, untrained, outcomes)


def _record_plan(context: ProbeContext, name: str, plan: list[PlannedStep]) -> None:
    """Record both ends of each step, so that a change is drawn as a jump. Thin a long plan."""
    sizes = [step.multiple * context.step_examples for step in plan]
    ends, stride = list(itertools.accumulate(sizes)), math.ceil(len(plan) / _POINTS_IN_A_PLAN)
    kept = [i for i in range(len(plan)) if i % stride == 0 or len({*sizes[i - 1 : i + 2]}) > 1]
    kept = sorted({*kept, len(plan) - 1})
    context.out.rows(
        "plan",
        run=[name] * 2 * len(kept),
        examples=[at for i in kept for at in (ends[i] - sizes[i], ends[i])],
        batch_size=[sizes[i] for i in kept for _ in range(2)],
        lr=[context.trainer.rates.baseline * plan[i].share for i in kept for _ in range(2)],
    )


def _largest_multiple(options: BatchSchedule, context: ProbeContext, shares: list[float]) -> int:
    baseline_size, factor = context.step_examples, options.factor
    if options.max_batch_size is None:
        rows = context.trainer.rows_per_pass or math.inf
        allowed = max(
            factor, int(min(_SHARE_OF_DATA * rows / baseline_size, _SHARE_OF_RUN * len(shares)))
        )
    elif (allowed := options.max_batch_size // baseline_size) < factor:
        raise OptionError(
            f"`max_batch_size` is {options.max_batch_size:,}, which leaves batches of "
            f"{baseline_size:,} no room to grow. Raise it to {baseline_size * factor:,} or more."
        )
    largest = max(step.multiple for step in plan_growth(shares, factor, allowed))
    if largest == 1:
        raise OptionError(
            f"The schedule never decays by a factor of {factor} for long enough to grow the batch "
            "instead. Set `shape` to stepwise, raise `steps`, or lower `factor`."
        )
    return largest


def _max_micro_batch(context: ProbeContext, multiple: int) -> int | None:
    """Return the largest batch size that runs, or `None` if batches cannot be resized."""
    try:
        context.train_at(context.batch_size)
    except WorkloadError as error:
        context.out.finding(
            "note",
            "grown_by_accumulation",
            f"{error} Batches were grown by accumulation, which saves steps but little time.",
        )
        return None
    search = FitSearch(context, lambda _: None, steps=1, max_seconds=_FIT_SECONDS)
    return search.largest(cap=multiple * context.step_examples)[0]


class _Scorer(TrialObserver):
    """Scores a run at equal intervals of examples, and records its time."""

    def __init__(
        self, name: str, plan: list[PlannedStep], evaluator: Evaluator, step_examples: int
    ) -> None:
        self._name, self._plan, self._evaluator = name, plan, evaluator
        self._examples = np.cumsum([step.multiple * step_examples for step in plan])
        stretches = self._examples * _SCORES_IN_A_RUN // self._examples[-1]
        self.pauses = set((np.flatnonzero(np.diff(stretches, prepend=0)) + 1).tolist())
        self._updates, self._seconds = 0, 0.0

    def on_pause(self, context: ProbeContext, losses: list[float], seconds: list[float]) -> None:
        recent = losses[self._updates :]
        self._updates, self._seconds = len(losses), sum(seconds)
        scores = self._evaluator.scores(context, recent) if math.isfinite(recent[-1]) else []
        context.out.row(
            "runs",
            run=self._name,
            examples=int(self._examples[self._updates - 1]),
            updates=self._updates,
            seconds=self._seconds,
            batch_size=context.step_examples,
            lr=context.trainer.rates.baseline * self._plan[self._updates - 1].share,
            loss=sum(recent) / len(recent),
            score=statistics.fmean(scores or [math.inf]),
        )

    def measured(self) -> float:
        return self._seconds


def _report(
    options: BatchSchedule, context: ProbeContext, untrained: float, outcomes: dict[str, GrowthRun]
) -> None:
    out, decay = context.out, outcomes["decay"]
    for name, outcome in outcomes.items():
        out.value(f"{name}_score", outcome.score)
        out.value(f"{name}_updates", outcome.updates)
        out.value(f"{name}_seconds", outcome.seconds, "seconds")
    if not decay.score < untrained:
        out.value("schedule", None)
        out.finding(
            "warning",
            "decay_did_not_train",
            f"At a peak learning rate of {number(context.trainer.rates.baseline)}, even the "
            "usual run did not improve the score, so there is nothing to compare with. Set `lr` to "
            "what the lr-search probe finds.",
        )
        out.summary("Cannot tell: the run with the usual decay did not learn.")
        return
    improvement = untrained - decay.score if math.isfinite(untrained) else abs(decay.score)
    allowed = decay.score + options.tolerance * improvement
    best = next(name for name in ("growth", "hybrid", "decay") if outcomes[name].score <= allowed)
    out.value("schedule", best)
    if best != "growth":
        out.finding(
            "note",
            "growth_fell_behind",
            f"Growing the batch scored {number(outcomes['growth'].score)}, against "
            f"{number(decay.score)} for the decay. The batches may be above the critical batch "
            "size, or the learning rate too low for noise to matter. Lower `max_batch_size`, or "
            "tune `lr`.",
        )
    if best == "decay":
        out.summary("Keep decaying the learning rate: growing the batch ended with a worse score.")
        return
    chosen, how = outcomes[best], "" if best == "growth" else " part of the way"
    out.value("plan", in_words(chosen.plan, context.step_examples))
    largest = max(step.multiple for step in chosen.plan)
    out.finding(
        "note",
        "how_to_grow",
        f"To follow the plan, train with `trainprobe exec --grow-batch {largest}`, or use "
        f"`trainprobe.batching.growth_twin` with `maximum={largest * context.step_examples}`."
        + " Either needs the stepwise decay that was tried here."
        * (options.shape == "stepwise"),
    )
    out.summary(
        f"Growing the batch{how} matched decaying the learning rate, in "
        f"{1 - chosen.updates / decay.updates:.0%} fewer optimizer steps. The final loss was "
        f"{number(chosen.score)}, against {number(decay.score)}."
    )


def _draw(out: Reporter) -> None:
    for y, title in {"batch_size": "batch size", "lr": "learning rate"}.items():
        chart = Chart(
            title=f"Planned {title} of each run",
            caption="The last batches shrink to fit the examples that are left." * (y != "lr"),
            x=Axis(title="examples"),
            y=Axis(title=title),
            traces=[Trace(series="plan", x="examples", y=y, split="run")],
        )
        out.chart(f"plan_{y}", chart)
    captions = {
        "examples": "Decay lowers the learning rate, growth raises the batch size instead, and "
        "hybrid does some of each. If the curves coincide, larger batches need no extra data.",
        "updates": "A curve that ends further left needs fewer optimizer steps.",
        "seconds": "Fewer steps save time only where a larger batch is faster for each example.",
    }
    for x, caption in captions.items():
        across = "optimizer steps" if x == "updates" else x
        chart = Chart(
            title=f"Loss against {across}",
            caption=caption,
            x=Axis(title=across),
            y=Axis(title="held-out loss or score", clip_divergence=True),
            traces=[Trace(series="runs", x=x, y="score", split="run")],
        )
        out.chart(x, chart)
