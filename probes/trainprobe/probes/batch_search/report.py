"""What the batch search says: its values, findings and charts."""

import math

import numpy as np

from trainprobe.probes.batch_search.advice import Advice, Evidence
from trainprobe.probes.batch_search.critical_size import run_seconds
from trainprobe.probes.batch_search.size_trials import SizeTrial
from trainprobe.probes.noise_scale.estimate import examples_needed
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.reporting.trial_curves import RATE_COLOURS, TrialCurve, draw_curves
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted, number

_SIZES = Axis(title="batch size", log=True)
_COMPRESSED = "Each runs the real run's whole schedule, compressed into fewer examples."


def draw_trials(out: Reporter) -> None:
    chart = Chart(
        title="The trials",
        caption=_COMPRESSED,
        x=Axis(title="examples"),
        y=Axis(title="loss", clip_divergence=True),
        traces=[Trace(series="trials", x="examples", y="loss", split="trial", shade="lr")],
        colour=RATE_COLOURS,
    )
    out.chart("trials", chart)


def draw_by_size(out: Reporter, trials: list[SizeTrial]) -> None:
    groups: dict[str, list[TrialCurve]] = {}
    for trial in sorted(trials, key=lambda trial: (trial.size, trial.examples)):
        title = f"Trials with batches of {trial.size:,}, on {trial.examples:,} examples"
        groups.setdefault(title, []).append(TrialCurve(trial.rate, trial.losses))
    draw_curves(out, "trials", groups, _COMPRESSED)


def conclude(context: ProbeContext, evidence: Evidence, advice: Advice | None) -> None:
    _record_values(context, evidence, advice)
    if advice is None:
        _explain_no_answer(context.out, evidence)
        return
    _draw_trade_off(context, advice)
    _draw_sizes(context.out, evidence)
    _explain_answer(context, advice)
    parts = f" ({advice.accumulation} x {advice.micro_batch_size:,})" * (advice.accumulation > 1)
    context.out.summary(
        f"Use batches of {advice.batch_size:,}{parts} for {counted(advice.steps, 'step')}, at a "
        f"peak rate near {number(advice.lr)}. The critical size, past which a larger batch "
        f"mostly wastes data, is about {number(round(advice.critical.size))}."
    )


def _record_values(context: ProbeContext, evidence: Evidence, advice: Advice | None) -> None:
    out, line = context.out, evidence.step_time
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
    out.value("trial_noise_scale", evidence.whole.noise_scale, "examples")
    out.value("extrapolation", context.run_examples / evidence.examples, "x")
    out.value("step_overhead", line.overhead if line else None, "seconds")
    out.value("example_time", line.per_example if line else None, "seconds")


def _explain_no_answer(out: Reporter, evidence: Evidence) -> None:
    half, whole = evidence.half, evidence.whole
    if math.isinf(whole.score):
        code = "trials_diverged"
        cause = (
            f"Batches of {whole.size:,} diverged, even at the rate {number(whole.rate)}. Check "
            "that the first loss is finite, and look for a stable rate with the lr-range probe."
        )
    elif whole.score >= half.score:
        code = "no_gain_from_data"
        cause = (
            f"Training on {evidence.examples:,} examples scored {number(whole.score)}, no better "
            f"than {number(half.score)} on half as many, so sizes cannot be compared. If the loss "
            "starts on a plateau, raise `budget`; if it has levelled off, the run can be shorter."
        )
    else:
        code = "no_larger_size"
        cause = (
            f"No batch larger than {whole.size:,} could be tried, and the noise scale could not "
            "be measured. Give the workload more data or memory, or raise `budget`."
        )
    out.finding("warning", code, cause)
    out.summary("Cannot tell: the short trials could not compare batch sizes.")


def _explain_answer(context: ProbeContext, advice: Advice) -> None:
    out, evidence, critical = context.out, advice.evidence, advice.critical
    out.finding(
        "note",
        "extrapolated",
        f"The trials were {number(context.run_examples / evidence.examples)} times shorter than "
        f"the real run, and a longer run has a larger critical size. Taking it to grow as "
        f"length to the power {critical.growth:.2f}, it should lie from "
        f"{number(round(critical.low))} to {number(round(critical.high))}. A larger `budget` "
        "narrows this. The lr-search probe can check the rate at the new size.",
    )
    if critical.confidence == "low":
        by_trials, by_noise = (
            number(size) if size else "nothing"
            for size in (evidence.trial_critical, evidence.whole.noise_scale)
        )
        out.finding(
            "warning",
            "weak_evidence",
            f"As the short run's critical size, the trials' losses gave {by_trials} and the "
            f"gradients' noise gave {by_noise}, which leaves the range wide. Raise `budget`, or "
            "compare a few seeds.",
        )
    if not context.trainer.can.raw_gradients:
        out.finding(
            "note",
            "no_raw_gradients",
            "The training takes its own step, which hides its gradients, so the noise scale was "
            "not measured, and the answer rests on the trials alone.",
        )
    if context.step_examples > critical.size:
        out.finding(
            "warning",
            "batch_above_critical",
            f"Your steps of {context.step_examples:,} examples are past the critical size, "
            f"and need about {number(examples_needed(context.step_examples, critical.size))} times "
            "the examples that small batches would. Use a smaller batch unless devices are idle.",
        )
    if advice.is_capped:
        out.finding(
            "note",
            "size_capped",
            f"Sizes above {advice.batch_size:,} might finish sooner still, but were not timed. "
            "The batch-fit probe shows whether they fit.",
        )


def _draw_sizes(out: Reporter, evidence: Evidence) -> None:
    trials = sorted([evidence.whole, *evidence.tuned], key=lambda trial: trial.size)
    out.rows(
        "sizes",
        batch_size=[trial.size for trial in trials],
        lr=[trial.rate for trial in trials],
        score=[trial.score for trial in trials],
        on_half=[evidence.half.score] * len(trials),
    )
    reached = Trace(series="sizes", x="batch_size", y="score", style="points", label="each size")
    half = f"batches of {evidence.half.size:,} on half the data"
    chart = Chart(
        title=f"Measured: each size's loss after {evidence.examples:,} examples",
        caption="Each size has its own best rate. One that ends above the flat line wastes over "
        "half of its data. In the real run, which is longer, that happens at a larger size.",
        x=_SIZES,
        y=Axis(title="final loss or score"),
        traces=[reached, Trace(series="sizes", x="batch_size", y="on_half", label=half)],
        leads=True,
    )
    out.chart("sizes", chart)


def _draw_trade_off(context: ProbeContext, advice: Advice) -> None:
    critical, line, own = advice.critical, advice.evidence.step_time, context.step_examples
    ends = max(1, min(own, advice.batch_size) / 4), 2 * max(own, critical.high)
    sizes = np.geomspace(*ends, 50).tolist()
    needed = [examples_needed(size, critical.size) for size in [own, *sizes]]
    columns = {"examples": [each / needed[0] for each in needed[1:]]}
    if line:
        seconds = [run_seconds(size, critical.size, line) for size in [own, *sizes]]
        columns["time"] = [each / seconds[0] for each in seconds[1:]]
    context.out.rows("trade_off", batch_size=sizes, **columns)
    verb = "soonest at" if context.out.stage else "use"  # a checkup makes its own choice
    chart = Chart(
        title="Predicted: what the real run would take",
        caption="The examples and the time that each size needs to reach your run's loss. The "
        "band is where the critical size probably lies.",
        x=_SIZES,
        y=Axis(title="times what your size takes", log=True),
        traces=[Trace(series="trade_off", x="batch_size", y=name, label=name) for name in columns],
        markers=[
            Marker(label=f"{verb} {advice.batch_size:,}", x=advice.batch_size, role="answer"),
            Marker(label=f"yours {own:,}", x=own),
            Marker(label=f"critical {number(round(critical.size))}", x=critical.size),
            Marker(label="", x=critical.low, until=critical.high),
        ],
        leads=True,
    )
    context.out.chart("trade_off", chart)
