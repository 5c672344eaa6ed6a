"""Look for bugs, time the batch sizes, search the learning rate, and try a larger batch."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from trainprobe.engine.data.loaders import is_resizable
from trainprobe.options.batch_fit import BatchFit
from trainprobe.options.checkup import Checkup
from trainprobe.options.diagnose import Diagnose
from trainprobe.probes.batch_fit import probe as batch_fit
from trainprobe.probes.checkup import batch_size
from trainprobe.probes.checkup.batch_size import BatchChoice
from trainprobe.probes.checkup.comparison import compare
from trainprobe.probes.checkup.conclusion import conclude, report_interim, report_no_recipe
from trainprobe.probes.checkup.plan import AdvisedRun
from trainprobe.probes.checkup.stages import Stages
from trainprobe.probes.diagnose import probe as diagnose
from trainprobe.probes.diagnose.rules import in_words
from trainprobe.probes.lr_search import summaries
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.probe import LrSearchResult, allowance_for, meter_for, search_lr
from trainprobe.remote import on_ranks
from trainprobe.trials.budget import Budget
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted, duration

#: Each stage's share of the progress bar.
_PROGRESS_SHARES = {"diagnose": 0.04, "fit": 0.02, "rate": 0.8, "batch": 0.04, "compare": 0.1}
# As fractions of the budget, or of one real run if that is less.
_DIAGNOSIS_SHARE, _FIT_SHARE = 0.08, 0.04
_FIT_SECONDS = 120.0


def run(options: Checkup, context: ProbeContext) -> None:
    if options.world_size == 1:  # the real run has as many GPUs as the probed command
        options = options.model_copy(update={"world_size": context.replicas})
    stages, meter = Stages(context, _PROGRESS_SHARES), meter_for(options, context)
    allowance = stages.prepare(context, partial(allowance_for, options))
    allowance = allowance or allowance_for(options, context, timed=False)
    context.out.summary(summaries.plan(allowance))
    stages.announce("diagnose", "fit", "rate")  # the others may not be needed
    steps = min(min(options.budget or 1, 1) * context.schedule.steps, options.max_steps or math.inf)

    diagnose_options = Diagnose(steps=round(min(150, max(50, _DIAGNOSIS_SHARE * steps))))
    diagnoses = stages.run("diagnose", context, partial(diagnose.run, diagnose_options)) or []
    bugs = [*context.known_bugs, *(each.code for each in diagnoses if each.kind == "bug")]
    if bugs and not options.ignore_bugs:
        report_no_recipe(
            context, f"Found a bug, so nothing was tuned. Fix this first: {in_words(bugs[0])}."
        )
        return

    fit = stages.run("fit", context, partial(batch_fit.run, _fit_options(options, context, steps)))
    batch = batch_size.baseline_batch(context, fit, options.world_size)
    faster = None if options.keep_batch_size else batch_size.faster_size(context, fit, batch)
    is_bounded = options.budget or allowance.is_capped
    spent = meter.spent / context.run_examples if is_bounded else 0
    allowance = allowance.after(spent, meter.seconds_left)
    if faster and is_bounded:
        allowance = allowance.after(batch_size.BUDGET_SHARE * allowance.total, allowance.seconds)
    result = _run_lr_stage(options, context, stages, batch, allowance)
    if result is None or result.verdict.lr is None:
        if {"diagnose", "rate"} <= stages.failures.keys():  # the workload cannot train
            raise stages.failures["rate"]
        report_no_recipe(
            context, "Cannot tell: the search found no learning rate. The findings say why."
        )
        return
    if context.trains_more_later and result.verdict.lr > context.trainer.rates.baseline:
        why = (
            "a higher learning rate suits the first steps, but may damage weights that start to "
            "train later"
        )
        report_no_recipe(
            context, f"Cannot tell: {why}. The findings say how to probe those weights."
        )
        return

    plan = AdvisedRun.of(result, batch, context, options.world_size)
    if faster and batch_size.is_worth_trying(result):
        report_interim(stages.top, context, result.verdict)
        work = partial(batch_size.try_faster, faster, result, meter.seconds_left)
        if accepted := stages.run("batch", context, work):
            plan = plan.with_batch(*accepted)
    if _should_compare(options, context, plan, meter):
        work_on = partial(compare, plan, meter.seconds_left)
        plan = replace(plan, comparison=stages.run("compare", context, work_on))
    conclude(options, context, plan, fit)


def _fit_options(options: Checkup, context: ProbeContext, steps: float) -> BatchFit:
    """Choose the sizes to time. Three steps at each doubling cost six of the largest size."""
    doublings = int(math.log2(min(32, max(2, _FIT_SHARE * steps / 6))))
    seconds = min(_FIT_SECONDS, (options.max_seconds or math.inf) / 8)
    cap, workload = context.step_examples * 2**doublings, context.trainer.workload
    if workload.hooks.is_script and not on_ranks(is_resizable)(workload.train):
        cap = context.batch_size
    return BatchFit(cap=cap, steps=2, max_seconds=seconds, scan_batches=20)


def _run_lr_stage(
    options: Checkup,
    context: ProbeContext,
    stages: Stages,
    batch: BatchChoice,
    allowance: Allowance,
) -> LrSearchResult | None:
    # If the batch size was rounded up, scale the learning rate by the square-root rule.
    baseline_lr = context.trainer.rates.baseline * math.sqrt(batch.total / context.step_examples)
    split = batch.as_probed(context)
    is_baseline_split = split == (context.batch_size, context.trainer.workload.accumulation)
    with nullcontext(context) if is_baseline_split else context.resized(*split) as sized:
        on_verdict = partial(report_interim, stages.top, sized)
        work = partial(search_lr, options, allowance=allowance, on_verdict=on_verdict)
        result = stages.run("rate", sized, partial(work, baseline_lr=baseline_lr))
    if result:
        rungs = result.search.rungs
        trials = counted(sum(len(rung.trials) for rung in rungs), "trial")
        longest = counted(max((rung.steps for rung in rungs), default=0), "step")
        ran = f"Ran {trials} of up to {longest}." if rungs else "Ran no trial."
        stages.summarise("rate", f"{ran} {summaries.band(result.verdict)}")
    return result


def _should_compare(
    options: Checkup, context: ProbeContext, plan: AdvisedRun, meter: Budget
) -> bool:
    """Return whether to train the recipe and the baseline in full.

    That is done with `verify`, or to confirm the search's full runs if the budget allows.
    """
    needed = 2 * plan.search.allowance.run_seconds
    if not options.verify:
        max_runs = min(
            options.budget or math.inf, (options.max_steps or math.inf) / context.schedule.steps
        )
        has_room = meter.spent / context.run_examples + 2.5 <= max_runs
        return bool(plan.search.verdict.measured) and has_room and needed <= meter.seconds_left
    if needed > meter.seconds_left:
        context.out.finding(
            "warning",
            "too_long_to_verify",
            "The recipe was not verified, because two full runs would take about "
            f"{duration(needed)}. Leave out `--max-seconds`, or raise it by that much.",
        )
    return needed <= meter.seconds_left
