"""Growing the batch against decaying the rate (Smith et al. 2017, "Don't decay the learning rate,
increase the batch size").

Three trainings share a starting point and a number of examples, and at each example the same ratio
of rate to batch size. One decays the rate, one grows the batch, and the hybrid does some of each.
"""

import itertools
import math
import time
from functools import partial
from typing import NamedTuple

from trainprobe.charts import Axis, Chart, Trace
from trainprobe.engine import loaders
from trainprobe.engine.lab import Lab, StartingPoint
from trainprobe.engine.referee import Referee
from trainprobe.engine.reporter import Reporter
from trainprobe.errors import OptionError, WorkloadError
from trainprobe.options.batch_schedule import BatchSchedule
from trainprobe.probes.critical_size import split
from trainprobe.probes.fit_search import FitSearch
from trainprobe.probes.growth_plan import PlannedStep, plan_growth, stepwise
from trainprobe.words import number

_LONGEST_BY_DEFAULT, _SCORES_IN_A_RUN, _FIT_SECONDS = 2000, 20, 120.0
# The two are twins only while a batch is a small part of the data, and of the run.
_SHARE_OF_DATA, _SHARE_OF_RUN = 0.1, 0.02


class Outcome(NamedTuple):
    score: float
    updates: int
    seconds: float


def run(options: BatchSchedule, lab: Lab) -> None:
    steps = options.steps or min(lab.schedule.steps, _LONGEST_BY_DEFAULT)
    shares = lab.schedule.compressed(steps)
    if options.shape == "stepwise":
        shares = stepwise(steps, options.milestones, options.factor)
    largest = _largest_multiple(options, lab, shares)
    most_in_batch = _most_in_batch(lab, largest)
    if lab.trainer.workload.update is not None:  # it cannot accumulate
        largest = min(largest, (most_in_batch or 0) // lab.batch_size)
    levels = int(math.log(max(1, largest), options.factor) + 1e-9)
    if not levels:
        raise WorkloadError(
            f"No batch of {options.factor * lab.batch_size:,} can be had, and a workload's own "
            "`update` cannot accumulate. Lower `batch_size`, or let the factory take one."
        )
    caps = {"decay": 0, "hybrid": max(1, levels // 2), "growth": levels}
    _draw(lab.out)
    referee, outcomes = Referee(lab, options.score_examples), {}
    untrained = referee.score([math.nan])
    with StartingPoint(lab.trainer) as start:
        for index, (name, cap) in enumerate(caps.items()):
            plan = plan_growth(shares, options.factor, options.factor**cap)
            train = partial(_train, lab, referee, name, plan, most_in_batch, index * steps)
            settings = [name, plan, lab.trainer.rates.own, most_in_batch, options.score_examples]
            start.rewind()
            outcomes[name] = Outcome(*lab.memo.remember("a schedule", settings, lab.out, train))
    lab.out.value("max_batch_size", lab.step_examples * options.factor**levels, "examples")
    _conclude(options, lab, untrained, outcomes)


def _largest_multiple(options: BatchSchedule, lab: Lab, shares: list[float]) -> int:
    own, factor = lab.step_examples, options.factor
    if options.max_batch_size is None:
        rows = loaders.rows_per_pass(lab.trainer.feed.source) or math.inf
        allowed = max(factor, int(min(_SHARE_OF_DATA * rows / own, _SHARE_OF_RUN * len(shares))))
    elif (allowed := options.max_batch_size // own) < factor:
        raise OptionError(
            f"`max_batch_size` is {options.max_batch_size:,}, which leaves steps of {own:,} no "
            f"room to grow. Raise it to {own * factor:,} or more."
        )
    largest = max(step.multiple for step in plan_growth(shares, factor, allowed))
    if largest == 1:
        raise OptionError(
            f"The schedule never decays by a factor of {factor} for long enough to grow the batch "
            'instead. Use shape="stepwise", more `steps`, or a smaller `factor`.'
        )
    return largest


def _most_in_batch(lab: Lab, multiple: int) -> int | None:
    """The largest batch that runs. `None` if the workload has only batches of its own size."""
    try:
        lab.train_at(lab.batch_size)
    except WorkloadError as error:
        lab.out.finding(
            "note",
            "grown_by_accumulation",
            f"{error} Batches were grown by accumulation, which saves updates but little time.",
        )
        return None
    search = FitSearch(lab, lambda _: None, steps=1, max_seconds=_FIT_SECONDS)
    return search.largest(cap=multiple * lab.step_examples)[0]


def _train(
    lab: Lab,
    referee: Referee,
    name: str,
    plan: list[PlannedStep],
    most_in_batch: int | None,
    done_before: int,
    out: Reporter,
) -> Outcome:
    trainer, own = lab.trainer, lab.trainer.workload.accumulation
    position, examples_before = trainer.feed.position, trainer.tally.trained_examples
    steps = sum(step.multiple for step in plan)
    done = updates = scores = 0
    seconds, score, losses = 0.0, math.inf, []
    for multiple, phase in itertools.groupby(plan, key=lambda step: step.multiple):
        batch, accumulation = lab.batch_size, multiple * own
        if most_in_batch and multiple > 1:
            batch, accumulation = split(multiple * lab.step_examples, most_in_batch)
        trainer.begin(position + done * own)
        with lab.resized(batch, accumulation):
            for step in phase:
                rate, began = trainer.rates.own * step.share, time.perf_counter()
                losses.append(float(trainer.step(rate)))
                seconds += time.perf_counter() - began
                done, updates = done + multiple, updates + 1
                out.progress(done_before + done, 3 * steps, f"Training with {name}")
                if not math.isfinite(losses[-1]):
                    score = math.inf
                elif done * _SCORES_IN_A_RUN // steps > scores:
                    score = referee.score(losses)
                else:
                    continue
                out.row(
                    "runs",
                    run=name,
                    examples=trainer.tally.trained_examples - examples_before,
                    updates=updates,
                    seconds=seconds,
                    batch_size=batch * accumulation,
                    lr=rate,
                    loss=sum(losses) / len(losses),
                    score=score,
                )
                if math.isinf(score):
                    return Outcome(score, updates, seconds)
                scores, losses = done * _SCORES_IN_A_RUN // steps, []
    return Outcome(score, updates, seconds)


def _conclude(
    options: BatchSchedule, lab: Lab, untrained: float, outcomes: dict[str, Outcome]
) -> None:
    out, decay = lab.out, outcomes["decay"]
    for name, outcome in outcomes.items():
        out.value(f"{name}_score", outcome.score)
        out.value(f"{name}_updates", outcome.updates)
        out.value(f"{name}_seconds", outcome.seconds, "seconds")
    if not decay.score < untrained:
        out.value("schedule", None)
        out.finding(
            "warning",
            "decay_did_not_train",
            f"At the peak rate {number(lab.trainer.rates.own)}, even the usual run did not improve "
            "the score, so there is nothing to match. Set `lr` to what the lr-search probe finds.",
        )
        out.summary("Cannot tell: the run that decays its rate did not learn.")
        return
    fall = untrained - decay.score if math.isfinite(untrained) else abs(decay.score)
    allowed = decay.score + options.tolerance * fall
    best = next(name for name in ("growth", "hybrid", "decay") if outcomes[name].score <= allowed)
    out.value("schedule", best)
    if best != "growth":
        out.finding(
            "note",
            "growth_fell_behind",
            f"Growing the batch scored {number(outcomes['growth'].score)}, against "
            f"{number(decay.score)} for decay. Its batches may be past the critical size, or the "
            "rate too low for noise to matter. Lower `max_batch_size`, or tune `lr`.",
        )
    if best == "decay":
        out.summary("Keep decaying the rate: growing the batch ended with a worse score.")
        return
    chosen, how = outcomes[best], "Growing the batch" if best == "growth" else "The hybrid"
    out.summary(
        f"{how} matched decaying the rate ({number(chosen.score)} against {number(decay.score)}) "
        f"in {chosen.updates / decay.updates:.0%} of the updates."
    )


def _draw(out: Reporter) -> None:
    captions = {
        "examples": "If the curves coincide, the larger batches have cost nothing in data.",
        "updates": "A curve that ends further left needs fewer optimizer steps.",
        "seconds": "Fewer updates save time only where a larger batch is faster for each example.",
    }
    for x, caption in captions.items():
        chart = Chart(
            title=f"Loss against {x}",
            caption=caption,
            x=Axis(title=x),
            y=Axis(title="held-out loss, or the workload's score", clip_divergence=True),
            traces=[Trace(series="runs", x=x, y="score", split="run")],
        )
        out.chart(x, chart)
