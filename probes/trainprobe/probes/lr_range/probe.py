"""The range test (Smith 2017, "Cyclical learning rates for training neural networks").

It trains for a few steps while the learning rate rises, and reads a suggestion off the loss curve.
"""

import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from trainprobe.errors import OptionError, WorkloadError
from trainprobe.measure.temperature import Thermometer, thermometer_for
from trainprobe.options.lr_range import LrRange
from trainprobe.probes.lr_model.facts import RunFacts, facts_of
from trainprobe.probes.lr_range.first_guess import first_guess
from trainprobe.probes.lr_range.rules import DivergenceWatch, Valley, familiar_picks, find_valley
from trainprobe.remote import on_ranks
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.words import number

_PICKS = ("steepest", "valley", "slide", "minimum")


class RangeCurve(NamedTuple):
    losses: list[float]
    diverged_at: float | None


def run(options: LrRange, context: ProbeContext) -> None:
    lrs = _lrs_to_try(options, context)
    facts = facts_of(context)
    context.out.chart("range", _chart(options, span=(lrs[0], lrs[-1])))
    if options.apt:
        context.out.chart("apt", _layer_chart())
    sweeps = []
    for repeat in range(options.repeats):
        context.rewind(repeat, skip=repeat * options.steps * context.trainer.workload.accumulation)
        sweep = partial(_sweep, options, context, lrs, repeat)
        sweeps.append(
            RangeCurve(
                *context.cache.remember("a range test", [options, repeat], context.out, sweep)
            )
        )
    _report(options, context.out, facts, lrs, sweeps)
    if options.apt:
        context.out.value("apt_source", on_ranks(thermometer_for)(context.trainer).source)


def _lrs_to_try(options: LrRange, context: ProbeContext) -> list[float]:
    start, groups = options.start_lr, context.trainer.rates
    if isinstance(start, list):
        if len(start) != len(groups.ratios):
            raise OptionError(
                f"`start_lr` has {len(start)} values, but there are {len(groups.ratios)} "
                "parameter groups. Give one learning rate, or one for each group."
            )
        groups.rebase(start)
        start = max(start)
    space = np.geomspace if options.mode == "exponential" else np.linspace
    return [float(lr) for lr in space(start, options.end_lr, options.steps)]


def _sweep(
    options: LrRange, context: ProbeContext, lrs: list[float], repeat: int, out: Reporter
) -> RangeCurve:
    trainer = context.trainer
    if options.loss == "val" and trainer.workload.val is None:
        raise WorkloadError("A `loss` of val needs validation data. Add `val` to the workload.")
    held_out = trainer.first_val_batches(options.val_batches) if options.loss == "val" else None
    watch, diverged_at = DivergenceWatch(options.stop_factor), None
    losses: list[float] = []
    average, decay = 0.0, options.smoothing
    thermometer = on_ranks(thermometer_for)(trainer) if options.apt and not repeat else None
    ratios = trainer.rates.ratios
    for step, lr in enumerate(lrs, start=1):
        loss = trainer.step(lr, thermometer)
        losses.append(context.evaluation.mean_loss(held_out) if held_out else loss)
        average = decay * average + (1 - decay) * losses[-1]
        row = {"step": step, "lr": lr, "loss": losses[-1]}
        row["smoothed"] = average / (1 - decay**step)
        if repeat:
            out.row("repeats", seed=f"repeat {repeat}", **row)
        else:
            out.row("range", **row, **({"apt": thermometer.overall} if thermometer else {}))
            _record_details(out, lr, [lr * ratio for ratio in ratios], thermometer)
        out.progress(
            repeat * len(lrs) + step, options.repeats * len(lrs), "Raising the learning rate"
        )
        if watch.diverged(losses[-1]):
            diverged_at = diverged_at or lr
            if options.early_stop:
                break
        elif watch.is_near_best:
            diverged_at = None
    return RangeCurve(losses, diverged_at)


def _record_details(
    out: Reporter, lr: float, group_lrs: list[float], thermometer: Thermometer | None
) -> None:
    if (count := len(group_lrs)) > 1:
        out.rows("groups", lr=[lr] * count, group=list(map(str, range(count))), group_lr=group_lrs)
    if layers := thermometer and thermometer.layers:
        out.rows("apt", lr=[lr] * len(layers), layer=list(layers), apt=list(layers.values()))


def _report(
    options: LrRange, out: Reporter, facts: RunFacts, lrs: list[float], sweeps: list[RangeCurve]
) -> None:
    def trimmed(sweep: RangeCurve) -> tuple[list[float], list[float]]:
        kept = slice(options.skip_start, max(0, len(sweep.losses) - options.skip_end))
        return lrs[kept], sweep.losses[kept]

    valleys = [find_valley(*trimmed(sweep)) for sweep in sweeps]
    found = sorted(first_guess(facts, valley, lrs) for valley in valleys if valley)
    lr = statistics.median_low(found) if 2 * len(found) >= len(sweeps) else None
    picks = familiar_picks(*trimmed(sweeps[0])) if lr and valleys[0] else {}
    diverged_at = min((s.diverged_at for s in sweeps if s.diverged_at), default=None)

    markers = [Marker(label=options.labels[n].title.lower(), x=lr) for n, lr in picks.items()]
    out.value("lr", lr)
    if len(sweeps) > 1:
        out.value("lr_low", lr and found[0])
        out.value("lr_high", lr and found[-1])
    for name in _PICKS:
        out.value(name, picks.get(name))
    out.value("diverged_at", diverged_at)
    if diverged_at:
        count = sum(sweep.diverged_at == diverged_at for sweep in sweeps)
        which = f"{count} of {len(sweeps)} repeats " if count < len(sweeps) else ""
        markers.append(Marker(label=f"{which}diverged", x=diverged_at, role="danger"))
    if lr:
        markers.insert(0, Marker(label=f"suggested {number(lr)}", x=lr, role="answer"))
        if found[0] < found[-1]:
            markers.append(Marker(label="", x=found[0], until=found[-1], role="answer"))
        _explain_answer(out, lr, next(filter(None, valleys)), lrs)
    else:
        _explain_no_answer(options, out, lrs, sweeps[0])
    out.chart("range", _chart(options, markers=markers))


def _explain_answer(out: Reporter, lr: float, valley: Valley, lrs: list[float]) -> None:
    if valley.edge is None:
        out.finding(
            "warning",
            "range_too_narrow",
            f"The loss had not begun to rise by {number(valley.last)}, the last learning rate "
            "that was used, so a higher one may be better. Raise `end_lr` a hundredfold.",
        )
    if valley.halfway <= lrs[len(lrs) // 10]:
        out.finding(
            "warning",
            "range_too_narrow",
            f"The loss was already falling fast at the first learning rate, {number(lrs[0])}, "
            "so a lower one may be better. Lower `start_lr` a hundredfold.",
        )
    out.finding(
        "note",
        "unchecked_rate",
        "This is a first guess. It is read off one curve, and adjusted for the real run's length, "
        "schedule and optimizer. The lr-search probe is right more often, and reports its "
        "confidence.",
    )
    out.summary(f"Try a peak learning rate of {number(lr)}, as a first guess.")


def _explain_no_answer(
    options: LrRange, out: Reporter, lrs: list[float], sweep: RangeCurve
) -> None:
    skipped = options.skip_start + options.skip_end
    if len(sweep.losses) - skipped < 10 and (skipped or not sweep.diverged_at):
        remedy = "Too few points were left to analyse: raise `steps`, or skip fewer."
    elif sweep.diverged_at is None and _has_moved(sweep.losses):
        remedy = (
            "It changed only in the last few steps, which are too few to analyse: raise `steps`."
        )
    elif sweep.diverged_at is None:
        remedy = (
            "It did not diverge either, so raise `end_lr`, and check that gradients reach the "
            "model."
        )
    elif sweep.diverged_at <= lrs[len(lrs) // 10]:
        remedy = "It diverged at once: lower `start_lr`, and check that the first loss is finite."
    else:
        remedy = (
            "The model may be trained already, the labels may carry no signal, or the batches may "
            "be too noisy. Raise `steps`, set `loss` to val, or try the lr-search probe."
        )
    span = f"{number(lrs[0])} to {number(lrs[len(sweep.losses) - 1])}"
    problem = f"At learning rates from {span}, the loss never fell by more than its noise."
    out.finding("warning", "loss_never_fell", f"{problem} {remedy}")
    out.summary("Cannot tell: the loss did not clearly fall at any learning rate that was tried.")


def _has_moved(losses: list[float]) -> bool:
    """Return whether the last loss is far above every loss of the first half."""
    early = losses[: len(losses) // 2]
    return losses[-1] > max(early) + (max(early) - min(early))


def _chart(
    options: LrRange, span: tuple[float, float] | None = None, markers: Sequence[Marker] = ()
) -> Chart:
    traces = [
        Trace(series="range", x="lr", y="loss", label="each step", style="faint"),
        Trace(series="range", x="lr", y="smoothed", label="smoothed"),
    ]
    if options.repeats > 1:
        traces.append(Trace(series="repeats", x="lr", y="smoothed", split="seed"))
    if options.apt:
        traces.append(
            Trace(series="range", x="lr", y="apt", label="units flipped", second_axis=True)
        )
    return Chart(
        title="Loss against learning rate",
        caption="Good learning rates lie where the loss has fallen, well before it rises again. "
        "Grey lines mark what other finders would pick.",
        x=Axis(title="learning rate", log=options.mode == "exponential", span=span),
        y=Axis(title="validation loss" if options.loss == "val" else "loss", clip_divergence=True),
        second_y=Axis(title="share of units flipped") if options.apt else None,
        traces=traces,
        markers=list(markers),
    )


def _layer_chart() -> Chart:
    return Chart(
        title="Activation-pattern temperature by layer",
        caption="The share of ReLU-like units whose sign one step flipped, on the same batch.",
        x=Axis(title="learning rate", log=True),
        y=Axis(title="share of units flipped"),
        traces=[Trace(series="apt", x="lr", y="apt", label="layer", split="layer")],
    )
