"""Everything, as one recipe: diagnose, fit, choose the batch, search the rate there, and try it."""

import math
from contextlib import nullcontext
from functools import partial

from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.batch_search import BatchSearch
from trainprobe.options.checkup import Checkup
from trainprobe.options.diagnose import Diagnose
from trainprobe.options.lr_search import LrSearch
from trainprobe.probes.batch_fit import probe as batch_fit
from trainprobe.probes.batch_fit.probe import Fit
from trainprobe.probes.batch_search import probe as batch_search
from trainprobe.probes.checkup.batch_size import BatchChoice, choose_batch, why_not_search
from trainprobe.probes.checkup.comparison import compare
from trainprobe.probes.checkup.conclusion import conclude, give_no_recipe
from trainprobe.probes.checkup.recipe import Plan
from trainprobe.probes.checkup.stages import Stages
from trainprobe.probes.diagnose import probe as diagnose
from trainprobe.probes.diagnose.rules import in_words
from trainprobe.probes.lr_search import probe as lr_search
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.timing import time_steps
from trainprobe.words import duration, number

#: Each stage's share of the budget.
SHARES = {"diagnose": 0.08, "fit": 0.04, "batch": 0.33, "rate": 0.25, "compare": 0.05}
_FEWEST_COMPARED_STEPS = 10


def run(options: Checkup, context: ProbeContext) -> None:
    if options.world_size == 1:  # the real run has as many GPUs as the probed command
        options = options.model_copy(update={"world_size": context.replicas})
    stages = Stages(context, SHARES)
    stages.announce("diagnose", "fit", "batch", "rate")  # only a recipe is compared
    # The budget, in steps at the workload's own batch size.
    steps = min(options.budget * context.schedule.steps, options.max_steps)

    length = Diagnose(steps=round(min(150, max(50, SHARES["diagnose"] * steps))))
    verdicts = stages.run("diagnose", context, partial(diagnose.run, length)) or []
    bugs = [*context.known_bugs, *(each.code for each in verdicts if each.kind == "bug")]
    if bugs and not options.ignore_bugs:
        give_no_recipe(context, f"Stopped early. Mend this before tuning: {in_words(bugs[0])}.")
        return

    fit = stages.run("fit", context, partial(batch_fit.run, _fit_options(options, context, steps)))
    step_seconds = _step_seconds(context, fit)
    # By halving, so that a small change of speed leaves the trials, and the cache, the same.
    while steps * step_seconds > options.max_seconds and steps > 100:
        steps /= 2
    batch = _choose_batch(options, context, stages, fit, steps)
    plan = _search_rate(options, context, stages, batch, steps)
    if plan is None:
        if {"diagnose", "rate"} <= stages.failures.keys():  # the workload itself does not train
            raise stages.failures["rate"]
        give_no_recipe(
            context, "Cannot tell: the search found no learning rate. The findings say why."
        )
        return
    if context.trains_more_later and plan.lr > context.trainer.rates.own:
        why = "a higher rate suits the first steps, but may wreck the weights that train later"
        give_no_recipe(context, f"Cannot tell: {why}. The findings say how to probe those.")
        return

    examples = round(SHARES["compare"] / 2 * steps * context.step_examples)
    examples = max(examples, _FEWEST_COMPARED_STEPS * batch.total)
    if options.verify and _has_time_to_verify(options, context, step_seconds):
        examples = context.run_examples
    compared = stages.run("compare", context, partial(compare, plan, examples))
    plan, winner = compared or (plan, None)
    if plan is None:
        give_no_recipe(context, "Cannot tell: the rate that the search found then blew up.")
    else:
        conclude(options, context, plan, fit, winner)


def _fit_options(options: Checkup, context: ProbeContext, steps: float) -> BatchFit:
    """Three steps at each doubling cost six times the largest size."""
    doublings = int(math.log2(min(32, max(2, SHARES["fit"] * steps / 6))))
    cap = context.step_examples * 2**doublings
    return BatchFit(cap=cap, steps=2, max_seconds=options.max_seconds / 8, scan_batches=20)


def _step_seconds(context: ProbeContext, fit: Fit | None) -> float:
    line = fit and fit.step_time
    return line.at(context.batch_size) * context.trainer.workload.accumulation if line else 0


def _choose_batch(
    options: Checkup, context: ProbeContext, stages: Stages, fit: Fit | None, steps: float
) -> BatchChoice:
    is_fixed = options.keep_batch_size or fit is None
    reason = why_not_search(context, fit) if fit and not is_fixed else "your batch size is kept"
    if reason:
        stages.sum_up("batch", f"Skipped: {reason}.")
        return choose_batch(context, fit, None, options.world_size)
    share = BatchSearch(budget=SHARES["batch"] * steps / context.schedule.steps)
    advice = stages.run("batch", context, partial(batch_search.run, share, fit=fit))
    batch = choose_batch(context, fit, advice, options.world_size)
    if advice:  # the search's own advice is for a run that may grow longer, and this one may not
        critical = advice.critical
        size, low, high = (number(round(n)) for n in (critical.size, critical.low, critical.high))
        found = f"The critical size is about {size}, and probably from {low} to {high}."
        stages.sum_up("batch", f"{found} Chose {batch.total:,}.")
    return batch


def _search_rate(
    options: Checkup, context: ProbeContext, stages: Stages, batch: BatchChoice, steps: float
) -> Plan | None:
    search = LrSearch(
        max_steps=max(16, options.max_steps),
        max_seconds=options.max_seconds / 2,
        checkpoint=options.checkpoint,
    )
    share = SHARES["rate"] * steps / context.schedule.steps
    # The square-root rule carries the user's rate to the new size, for the search to improve on.
    own_lr = context.trainer.rates.own * math.sqrt(batch.total / context.step_examples)
    split = batch.as_probed(context)
    is_own = split == (context.batch_size, context.trainer.workload.accumulation)
    with nullcontext(context) if is_own else context.resized(*split) as sized:
        work = partial(lr_search.run, search, own_lr=own_lr, planned_share=share)
        result = stages.run("rate", sized, work)
    if result is None or result.verdict.lr is None:
        return None
    lr = result.verdict.lr
    if batch.total != context.step_examples:
        lr = float(f"{lr:.3g}")
        stages.sum_up("rate", f"A peak learning rate of {number(lr)}, at the new batch size.")
    return Plan(
        lr=lr,
        decayed_lr=result.verdict.decayed_lr,
        batch=batch,
        search=result,
        clip=context.trainer.workload.clip or (result.clip.threshold if result.clip else None),
        schedule=context.schedule.name,
        world_size=options.world_size,
        steps=sized.schedule.steps,
    )


def _has_time_to_verify(options: Checkup, context: ProbeContext, step_seconds: float) -> bool:
    if not step_seconds:  # the fit stage timed no other size
        context.rewind()
        timing = time_steps(context, context.batch_size, 2, None)
        step_seconds = timing.seconds * context.trainer.workload.accumulation
    if (seconds := 2 * context.schedule.steps * step_seconds) <= options.max_seconds:
        return True
    context.out.finding(
        "warning",
        "too_long_to_verify",
        f"Two whole runs would take about {duration(seconds)}, so the recipe was not verified. "
        f"Raise `max_seconds` above {math.ceil(seconds):,}.",
    )
    return False
