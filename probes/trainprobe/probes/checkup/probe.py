"""Everything, as one recipe: diagnose, fit, choose the batch, search the rate there, and check."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Literal

from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.batch_search import BatchSearch
from trainprobe.options.checkup import Checkup
from trainprobe.options.diagnose import Diagnose
from trainprobe.options.lr_search import LrSearch
from trainprobe.probes.batch_fit import probe as batch_fit
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_search import probe as batch_search
from trainprobe.probes.checkup.batch_size import BatchChoice, choose_batch
from trainprobe.probes.checkup.recipe import Plan, recipe_of
from trainprobe.probes.checkup.stages import Stages
from trainprobe.probes.diagnose import probe as diagnose
from trainprobe.probes.lr_search import probe as lr_search
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.trials.comparison import beats
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import Curves, LiveRunner
from trainprobe.trials.trial import TrialSpec
from trainprobe.words import number

Winner = Literal["recipe", "tie", "trade", "yours", "unstable"]
#: Each stage's share of the budget.
SHARES = {"diagnose": 0.12, "fit": 0.05, "batch": 0.33, "rate": 0.33, "compare": 0.17}
_CHART = Chart(
    title="The recipe against your settings",
    caption="Each trains on the same number of examples, with its whole schedule compressed.",
    x=Axis(title="examples"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="curves", x="examples", y="loss", split="settings")],
)


def run(options: Checkup, context: ProbeContext) -> None:
    stages = Stages(context, SHARES)
    # The budget, in steps at the workload's own batch size.
    steps = min(options.budget * context.schedule.steps, options.max_steps)

    length = Diagnose(steps=round(min(150, max(50, SHARES["diagnose"] * steps))))
    verdicts = stages.run("diagnose", context, partial(diagnose.run, length)) or []
    bugs = [verdict.code for verdict in verdicts if verdict.kind == "bug"]
    if bugs and not options.ignore_bugs:
        _no_recipe(context, f"Stopped early: tuning is pointless until {bugs[0]} is mended.")
        return

    fit = stages.run("fit", context, partial(batch_fit.run, _fit_options(options, context, steps)))
    steps = _within_time(steps, options, context, fit)
    advice = None
    if options.keep_batch_size or fit is None:
        stages.sum_up("batch", "Skipped: the batch size stays as it is.")
    else:
        share = BatchSearch(budget=SHARES["batch"] * steps / context.schedule.steps)
        advice = stages.run("batch", context, partial(batch_search.run, share, fit=fit))
    batch = choose_batch(context, fit, advice, options.world_size)
    if advice:  # the search's own advice is for a run that may grow longer, and this one may not
        critical = number(round(advice.critical.size))
        stages.sum_up("batch", f"The critical size is about {critical}. Chose {batch.total:,}.")

    spare = 0 if advice else SHARES["batch"] / 2
    plan = _search_rate(options, context, stages, batch, (SHARES["rate"] + spare) * steps)
    if plan is None:
        if {"diagnose", "rate"} <= stages.failures.keys():  # the workload itself does not train
            raise stages.failures["rate"]
        _no_recipe(context, "Cannot tell: the search found no learning rate. The findings say why.")
        return
    examples = round(SHARES["compare"] / 2.3 * steps * context.step_examples)
    winner = stages.run(
        "compare", context, partial(_compare, plan, max(examples, 16 * batch.total))
    )
    if winner == "unstable":
        _no_recipe(
            context, "Cannot tell: the rate that the search found blew up when it was checked."
        )
    else:
        _conclude(options, context, plan, fit, winner or "recipe")


def _fit_options(options: Checkup, context: ProbeContext, steps: float) -> BatchFit:
    """Three steps at each doubling cost six times the largest size."""
    doublings = int(math.log2(min(32, max(4, SHARES["fit"] * steps / 6))))
    cap = context.step_examples * 2**doublings
    return BatchFit(cap=cap, steps=2, max_seconds=options.max_seconds / 8, scan_batches=20)


def _within_time(steps: float, options: Checkup, context: ProbeContext, fit: Fit | None) -> float:
    """By halving, so that a small change of speed leaves the trials, and the cache, the same."""
    if fit and (line := fit.step_time):
        step_seconds = line.at(context.batch_size) * context.trainer.workload.accumulation
        while steps * step_seconds > options.max_seconds and steps > 100:
            steps /= 2
    return steps


def _search_rate(
    options: Checkup, context: ProbeContext, stages: Stages, batch: BatchChoice, steps: float
) -> Plan | None:
    search = LrSearch(
        budget=steps / context.schedule.steps,
        max_steps=max(16, options.max_steps),
        max_seconds=options.max_seconds / 2,
        checkpoint=options.checkpoint,
    )
    is_own = batch.split(1) == (context.batch_size, context.trainer.workload.accumulation)
    with nullcontext(context) if is_own else context.resized(*batch.split(1)) as sized:
        result = stages.run("rate", sized, partial(lr_search.run, search))
    if result is None or result.verdict.lr is None:
        return None
    return Plan(
        lr=float(f"{result.verdict.lr:.3g}"),
        batch=batch,
        search=result,
        clip=context.trainer.workload.clip or result.clip,
        schedule=context.schedule.name,
        world_size=options.world_size,
        steps=sized.schedule.steps,
    )


def _compare(plan: Plan, examples: int, context: ProbeContext) -> Winner:
    """What the trial shows may change the plan."""
    context.out.chart("curves", _CHART)
    runner = LiveRunner(context, curves=Curves("curves", "settings"))
    own = TrialSpec(examples=examples, score_examples=examples // 2)
    batch = {"batch_size": plan.batch.total, "largest_batch": plan.batch.split(1)[0]}
    spec = own.model_copy(update={"lr": plan.lr, "clip": plan.clip, **batch})
    recipe = runner.run(spec, "the recipe")
    if not recipe.scores:
        plan.lr, plan.was_lowered = float(f"{plan.lr / 4:.3g}"), True
        spec = spec.model_copy(update={"lr": plan.lr})
        recipe = runner.run(spec, "a quarter of its rate")
    if plan.schedule == "constant":
        decaying = runner.run(spec.model_copy(update={"schedule": "cosine"}), "with cosine decay")
        if beats(decaying, recipe):
            plan.schedule, recipe = "cosine", decaying
    yours = runner.run(own, "your settings")

    context.out.value("recipe_loss", recipe.score)
    context.out.value("your_loss", yours.score)
    ours, theirs = (number(s.score) if s.scores else "a blow-up" for s in (recipe, yours))
    summary = f"After {examples:,} examples the recipe reached {ours}, and your settings {theirs}."
    if not recipe.scores:
        context.out.finding(
            "warning",
            "recipe_unstable",
            f"{summary} Run the lr-search probe with a larger `budget`.",
        )
    context.out.summary(summary)
    if not recipe.scores:
        return "unstable"
    is_faster = plan.batch.total > context.step_examples
    if beats(yours, recipe):
        return "trade" if is_faster else "yours"
    return "recipe" if is_faster or beats(recipe, yours) else "tie"


def _conclude(
    options: Checkup, context: ProbeContext, plan: Plan, fit: Fit | None, winner: Winner
) -> None:
    out, (per_device, passes) = context.out, plan.batch.split(plan.world_size)
    out.value("lr", plan.lr)
    out.value("batch_size", plan.batch.total, "examples")
    out.value("per_gpu_batch_size", per_device, "examples")
    out.value("accumulation", passes)
    out.value("steps", plan.steps)
    out.value("warmup_steps", plan.warmup_steps)
    out.value("schedule", plan.schedule)
    out.value("clip", plan.clip)
    out.emit(recipe_of(plan, context, fit, options.weight_decay))
    recipe = f"a peak learning rate of {number(plan.lr)} and batches of {plan.batch.total:,}"
    if winner == "yours":
        out.summary(f"Keep your settings: in a short comparison they beat the recipe of {recipe}.")
    elif winner == "trade":
        out.summary(
            f"Your settings reached a lower loss in a short comparison. To save time, try {recipe}."
        )
    elif winner == "tie":
        out.summary(f"Your settings did as well in a short comparison as the recipe: {recipe}.")
    else:
        out.summary(f"Train with {recipe}, for {plan.steps:,} steps.")


def _no_recipe(context: ProbeContext, summary: str) -> None:
    context.out.value("lr", None)
    context.out.value("batch_size", None)
    context.out.summary(summary)
