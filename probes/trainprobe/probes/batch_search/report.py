"""Report the batch-size search's values, findings and charts."""

import math

import numpy as np

from trainprobe.probes.batch_search.advice import SizeAdvice, SizeEvidence
from trainprobe.probes.batch_search.critical_size import run_seconds
from trainprobe.probes.batch_search.size_trials import SizeTrial
from trainprobe.probes.noise_scale.estimate import examples_needed
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.trial_curves import LR_COLOURS, TrialCurve, draw_curves
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted, number

_SIZES = Axis(title="batch size", log=True)
_COMPRESSED = "Each trial compresses the real run's full schedule into fewer examples."


def draw_trials(out: Reporter) -> None:
    chart = Chart(
        title="Training loss of each trial",
        caption=_COMPRESSED,
        x=Axis(title="examples"),
        y=Axis(title="loss", clip_divergence=True),
        traces=[Trace(series="trials", x="examples", y="loss", split="trial", shade="lr")],
        colour=LR_COLOURS,
    )
    out.chart("trials", chart)


def draw_by_size(out: Reporter, trials: list[SizeTrial]) -> None:
    groups: dict[str, list[TrialCurve]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.size, trial.examples)):
        title = f"Trials with batches of {trial.size:,}, on {trial.examples:,} examples"
        groups.setdefault(title, []).append(TrialCurve(trial.lr, trial.losses))
    draw_curves(out, "trials", groups, _COMPRESSED)


def conclude(context: ProbeContext, evidence: SizeEvidence, advice: SizeAdvice | None) -> None:
    _record_values(context, evidence, advice)
    if advice is None:
        _explain_no_answer(context.out, evidence)
        return
    _draw_trade_off(context, advice)
    _draw_sizes(context.out, evidence)
    _explain_answer(context, advice)
    parts = f" ({advice.accumulation} x {advice.micro_batch_size:,})" * (advice.accumulation > 1)
    context.out.summary(
        f"Use a batch size of {advice.batch_size:,}{parts} for {counted(advice.steps, 'step')}, "
        f"with a peak learning rate near {number(advice.lr)}. The critical batch size, above "
        f"which a larger batch mostly wastes data, is about {number(round(advice.critical.size))}."
    )


def _record_values(
    context: ProbeContext, evidence: SizeEvidence, advice: SizeAdvice | None
) -> None:
    out, step_time = context.out, evidence.step_time
    critical = advice.critical if advice else None
    for name in ("batch_size", "micro_batch_size"):
        out.value(name, getattr(advice, name, None), "examples")
    for name in ("accumulation", "lr", "steps"):
        out.value(name, getattr(advice, name, None))
    out.value("extra_examples", advice.extra_examples if advice else None, "share")
    out.value("speedup", advice.speedup if advice else None, "x")
    out.value("critical_batch_size", critical.size if critical else None, "examples")
    out.value("critical_low", critical.low if critical else None, "examples")
    out.value("critical_high", critical.high if critical else None, "examples")
    out.value("confidence", critical.confidence if critical else None)
    out.value("trial_critical_batch_size", evidence.trial_critical, "examples")
    out.value("trial_noise_scale", evidence.full.noise_scale, "examples")
    out.value("extrapolation", context.run_examples / evidence.examples, "x")
    out.value("step_overhead", step_time.overhead if step_time else None, "seconds")
    out.value("example_time", step_time.per_example if step_time else None, "seconds")


def _explain_no_answer(out: Reporter, evidence: SizeEvidence) -> None:
    half, full = evidence.half, evidence.full
    if math.isinf(full.score):
        code = "trials_diverged"
        cause = (
            f"Batches of {full.size:,} diverged, even at a learning rate of "
            f"{number(full.lr)}. Check that the first loss is finite, and look for a stable "
            "learning rate with the lr-range probe."
        )
    elif full.score >= half.score:
        code = "no_gain_from_data"
        cause = (
            f"Training on {evidence.examples:,} examples scored {number(full.score)}, no better "
            f"than {number(half.score)} on half as many, so sizes cannot be compared. If the loss "
            "starts on a plateau, raise `budget`; if it has levelled off, the run can be shorter."
        )
    else:
        code = "no_larger_size"
        cause = (
            f"No batch larger than {full.size:,} could be tried, and the noise scale could not "
            "be measured. Give the workload more data or memory, or raise `budget`."
        )
    out.finding("warning", code, cause)
    out.summary("Cannot tell: the short trials could not compare batch sizes.")


def _explain_answer(context: ProbeContext, advice: SizeAdvice) -> None:
    out, evidence, critical = context.out, advice.evidence, advice.critical
    out.finding(
        "note",
        "extrapolated",
        f"The real run is {number(context.run_examples / evidence.examples)} times as long as the "
        "trials, and a longer run has a larger critical batch size. Assuming that it grows as "
        f"length to the power {critical.growth:.2f}, it should be between "
        f"{number(round(critical.low))} and {number(round(critical.high))}. A larger `budget` "
        "narrows this range. Check the learning rate at the new size with the lr-search probe.",
    )
    if critical.confidence == "low":
        by_trials, by_noise = (
            number(size) if size else "no estimate"
            for size in (evidence.trial_critical, evidence.full.noise_scale)
        )
        out.finding(
            "warning",
            "weak_evidence",
            "The range is wide. For the trials' critical batch size, their losses gave "
            f"{by_trials} and the gradient noise scale gave {by_noise}. Raise `budget`, or "
            "compare a few seeds.",
        )
    if not context.trainer.can.raw_gradients:
        out.finding(
            "note",
            "no_raw_gradients",
            "The workload takes the optimizer step itself, which hides its gradients. So the "
            "noise scale was not measured, and the answer is based on the trials alone.",
        )
    if context.step_examples > critical.size:
        out.finding(
            "warning",
            "batch_above_critical",
            f"Your batch size of {context.step_examples:,} is above the critical batch size, and "
            f"needs about {number(examples_needed(context.step_examples, critical.size))} times "
            "as many examples as a small one. Use a smaller batch, unless that would leave "
            "devices idle.",
        )
    if advice.is_capped:
        out.finding(
            "note",
            "size_capped",
            f"Batch sizes above {advice.batch_size:,} might be faster still, but were not timed. "
            "The batch-fit probe shows whether they fit.",
        )


def _draw_sizes(out: Reporter, evidence: SizeEvidence) -> None:
    trials = sorted([evidence.full, *evidence.tuned], key=lambda trial: trial.size)
    out.rows(
        "sizes",
        batch_size=[trial.size for trial in trials],
        lr=[trial.lr for trial in trials],
        score=[trial.score for trial in trials],
        on_half=[evidence.half.score] * len(trials),
    )
    reached = Trace(series="sizes", x="batch_size", y="score", style="points", label="each size")
    half = f"batches of {evidence.half.size:,} on half the data"
    chart = Chart(
        title=f"Measured: loss of each batch size after {evidence.examples:,} examples",
        caption="Each size uses its best learning rate. A size that ends above the flat line "
        "wastes over half of its data. In the longer real run, that happens at a larger size.",
        x=_SIZES,
        y=Axis(title="final loss or score"),
        traces=[reached, Trace(series="sizes", x="batch_size", y="on_half", label=half)],
        leads=True,
    )
    out.chart("sizes", chart)


def _draw_trade_off(context: ProbeContext, advice: SizeAdvice) -> None:
    critical, step_time, baseline_size = (
        advice.critical,
        advice.evidence.step_time,
        context.step_examples,
    )
    ends = max(1, min(baseline_size, advice.batch_size) / 4), 2 * max(baseline_size, critical.high)
    sizes = np.geomspace(*ends, 50).tolist()
    needed = [examples_needed(size, critical.size) for size in [baseline_size, *sizes]]
    columns = {"examples": [each / needed[0] for each in needed[1:]]}
    if step_time:
        seconds = [run_seconds(size, critical.size, step_time) for size in [baseline_size, *sizes]]
        columns["time"] = [each / seconds[0] for each in seconds[1:]]
    context.out.rows("trade_off", batch_size=sizes, **columns)
    chart = Chart(
        title="Predicted: time and examples to reach your run's loss",
        caption="The lowest point of the time curve is the fastest batch size. The shaded band is "
        "the likely range of the critical batch size.",
        x=_SIZES,
        y=Axis(title="relative to your batch size", log=True),
        traces=[Trace(series="trade_off", x="batch_size", y=name, label=name) for name in columns],
        markers=[
            Marker(label=f"use {advice.batch_size:,}", x=advice.batch_size, role="answer"),
            Marker(label=f"yours {baseline_size:,}", x=baseline_size),
            Marker(label=f"critical {number(round(critical.size))}", x=critical.size),
            Marker(label="", x=critical.low, until=critical.high),
        ],
        leads=True,
    )
    context.out.chart("trade_off", chart)
