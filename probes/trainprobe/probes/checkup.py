"""Everything, as one recipe: diagnose, fit, choose the batch, search the rate there, and check."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal

from trainprobe.engine.lab import Lab
from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.batch_search import BatchSearch
from trainprobe.options.checkup import Checkup
from trainprobe.options.diagnose import Diagnose
from trainprobe.options.lr_search import LrSearch
from trainprobe.probes import batch_fit, batch_search, diagnose, lr_search
from trainprobe.probes.batch_fit import Fit
from trainprobe.probes.checkup_batch import BatchChoice, choose_batch
from trainprobe.probes.checkup_duel import Duel, Settings
from trainprobe.probes.checkup_recipe import Plan, recipe_of
from trainprobe.probes.checkup_stages import Stages
from trainprobe.words import number

Winner = Literal["recipe", "tie", "trade", "yours", "unstable"]
#: Each stage's share of the budget.
SHARES = {"diagnose": 0.12, "fit": 0.05, "batch": 0.33, "rate": 0.33, "compare": 0.17}


def run(options: Checkup, lab: Lab) -> None:
    stages = Stages(lab, SHARES)
    # The budget, in steps at the workload's own batch size.
    steps = min(options.budget * lab.schedule.steps, options.max_steps)

    length = Diagnose(steps=round(min(150, max(50, SHARES["diagnose"] * steps))))
    verdicts = stages.run("diagnose", lab, partial(diagnose.run, length)) or []
    bugs = [verdict.code for verdict in verdicts if verdict.kind == "bug"]
    if bugs and not options.ignore_bugs:
        _no_recipe(lab, f"Stopped early: tuning is pointless until {bugs[0]} is mended.")
        return

    fit = stages.run("fit", lab, partial(batch_fit.run, _fit_options(options, lab, steps)))
    steps = _within_time(steps, options, lab, fit)
    advice = None
    if options.keep_batch_size or fit is None:
        stages.sum_up("batch", "Skipped: the batch size stays as it is.")
    else:
        share = BatchSearch(budget=SHARES["batch"] * steps / lab.schedule.steps)
        advice = stages.run("batch", lab, partial(batch_search.run, share, fit=fit))
    batch = choose_batch(lab, fit, advice, options.world_size)
    if advice:  # the search's own advice is for a run that may grow longer, and this one may not
        critical = number(round(advice.critical.size))
        stages.sum_up("batch", f"The critical size is about {critical}. Chose {batch.total:,}.")

    spare = 0 if advice else SHARES["batch"] / 2
    plan = _search_rate(options, lab, stages, batch, (SHARES["rate"] + spare) * steps)
    if plan is None:
        if {"diagnose", "rate"} <= stages.failures.keys():  # the workload itself does not train
            raise stages.failures["rate"]
        _no_recipe(lab, "Cannot tell: the search found no learning rate. The findings say why.")
        return
    examples = round(SHARES["compare"] / 2.3 * steps * lab.step_examples)
    winner = stages.run("compare", lab, partial(_compare, plan, max(examples, 16 * batch.total)))
    if winner == "unstable":
        _no_recipe(lab, "Cannot tell: the rate that the search found blew up when it was checked.")
    else:
        _conclude(options, lab, plan, fit, winner or "recipe")


def _fit_options(options: Checkup, lab: Lab, steps: float) -> BatchFit:
    """Three steps at each doubling cost six times the largest size."""
    doublings = int(math.log2(min(32, max(4, SHARES["fit"] * steps / 6))))
    cap = lab.step_examples * 2**doublings
    return BatchFit(cap=cap, steps=2, max_seconds=options.max_seconds / 8, scan_batches=20)


def _within_time(steps: float, options: Checkup, lab: Lab, fit: Fit | None) -> float:
    """By halving, so that a small change of speed leaves the trials, and the cache, the same."""
    if fit and (line := fit.step_time):
        step_seconds = line.at(lab.batch_size) * lab.trainer.workload.accumulation
        while steps * step_seconds > options.max_seconds and steps > 100:
            steps /= 2
    return steps


def _search_rate(
    options: Checkup, lab: Lab, stages: Stages, batch: BatchChoice, steps: float
) -> Plan | None:
    search = LrSearch(
        budget=steps / lab.schedule.steps,
        max_steps=max(16, options.max_steps),
        max_seconds=options.max_seconds / 2,
        checkpoint=options.checkpoint,
    )
    is_own = batch.split(1) == (lab.batch_size, lab.trainer.workload.accumulation)
    with nullcontext(lab) if is_own else lab.resized(*batch.split(1)) as sized:
        result = stages.run("rate", sized, partial(lr_search.run, search))
    if result is None or result.verdict.lr is None:
        return None
    return Plan(
        lr=float(f"{result.verdict.lr:.3g}"),
        batch=batch,
        search=result,
        clip=lab.trainer.workload.clip or result.clip,
        schedule=lab.schedule.name,
        world_size=options.world_size,
        steps=sized.schedule.steps,
    )


def _compare(plan: Plan, examples: int, lab: Lab) -> Winner:
    """What the trial shows may change the plan."""
    duel, workload = Duel(lab, examples), lab.trainer.workload
    settings = Settings(plan.lr, *plan.batch.split(1), plan.clip)
    recipe = duel.train("the recipe", settings)
    if not recipe.losses:
        plan.lr, plan.was_lowered = float(f"{plan.lr / 4:.3g}"), True
        recipe = duel.train("a quarter of its rate", settings := replace(settings, lr=plan.lr))
    if plan.schedule == "constant":
        decaying = duel.train("with cosine decay", replace(settings, schedule="cosine"))
        if decaying.beats(recipe):
            plan.schedule, recipe = "cosine", decaying
    own = Settings(lab.trainer.rates.own, lab.batch_size, workload.accumulation, workload.clip)
    yours = duel.train("your settings", own)

    lab.out.value("recipe_loss", recipe.loss)
    lab.out.value("your_loss", yours.loss)
    ours, theirs = (number(s.loss) if s.losses else "a blow-up" for s in (recipe, yours))
    summary = f"After {examples:,} examples the recipe reached {ours}, and your settings {theirs}."
    if not recipe.losses:
        lab.out.finding(
            "warning",
            "recipe_unstable",
            f"{summary} Run the lr-search probe with a larger `budget`.",
        )
    lab.out.summary(summary)
    if not recipe.losses:
        return "unstable"
    is_faster = plan.batch.total > lab.step_examples
    if yours.beats(recipe):
        return "trade" if is_faster else "yours"
    return "recipe" if is_faster or recipe.beats(yours) else "tie"


def _conclude(options: Checkup, lab: Lab, plan: Plan, fit: Fit | None, winner: Winner) -> None:
    out, (per_device, passes) = lab.out, plan.batch.split(plan.world_size)
    out.value("lr", plan.lr)
    out.value("batch_size", plan.batch.total, "examples")
    out.value("per_gpu_batch_size", per_device, "examples")
    out.value("accumulation", passes)
    out.value("steps", plan.steps)
    out.value("warmup_steps", plan.warmup_steps)
    out.value("schedule", plan.schedule)
    out.value("clip", plan.clip)
    out.emit(recipe_of(plan, lab, fit, options.weight_decay))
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


def _no_recipe(lab: Lab, summary: str) -> None:
    lab.out.value("lr", None)
    lab.out.value("batch_size", None)
    lab.out.summary(summary)
