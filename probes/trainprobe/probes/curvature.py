"""Sharpness, and two learning rates that bound stability at the present weights.

One comes from the top eigenvalue of the preconditioned Hessian, and the other from forward passes
along the optimizer's own step.
"""

import math
from itertools import islice

from trainprobe.errors import WorkloadError
from trainprobe.measure.hessian import Landscape, Ray
from trainprobe.measure.stability import has_second_moments, lowest_threshold
from trainprobe.options.curvature import Curvature
from trainprobe.remote import on_ranks
from trainprobe.reporting.charts import Axis, Chart, Marker, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext
from trainprobe.words import counted, number

_MOMENT_STEPS = 20
_DOUBLINGS, _HALVINGS = 36, 8


def run(options: Curvature, context: ProbeContext) -> None:
    trainer, out = context.trainer, context.out
    context.require_whole_weights("The curvature probe")
    landscape = on_ranks(Landscape)(trainer, [trainer.next_batch() for _ in range(options.batches)])
    context.rewind()
    if not math.isfinite(landscape.loss()):
        raise WorkloadError("The loss is not finite, so it has no curvature. Run diagnose.")
    preconditioned = _fill_second_moments(context, max(_MOMENT_STEPS, options.batches))
    sharpness = _sharpness(options, landscape, out)
    rises_at = _one_step_limit(landscape, out)

    threshold = on_ranks(lowest_threshold)(trainer)
    limit = threshold / sharpness if threshold and sharpness and sharpness > 0 else None
    out.value("sharpness", sharpness)
    out.value("hessian", "preconditioned" if preconditioned else "plain")
    out.value("stability_limit", limit)
    out.value("one_step_limit", rises_at)
    if sharpness is not None and limit is None:
        why = "the loss curves upwards nowhere" if threshold else "none is known for this optimizer"
        out.finding("note", "no_stability_limit", f"There is no stability limit here: {why}.")
    _conclude(out, trainer.rates.own, limit, rises_at)


def _fill_second_moments(context: ProbeContext, steps: int) -> bool:
    """A fresh Adam has no preconditioner yet. Steps at rate 0 give it one, and move no weight."""
    trainer, has_moments = context.trainer, on_ranks(has_second_moments)
    if has_moments(trainer):
        return True
    for _ in range(steps):
        trainer.step(0.0)
        if not has_moments(trainer):
            context.rewind()
            return False
    return True


def _sharpness(options: Curvature, landscape: Landscape, out: Reporter) -> float | None:
    estimates = landscape.sharpness()
    try:
        for done, (value, residual) in enumerate(islice(estimates, options.iterations), start=1):
            out.row("lanczos", iteration=done, sharpness=value, residual=residual)
            out.progress(done, options.iterations, "Finding the sharpest direction")
            if residual <= options.tolerance * abs(value):
                break
    except RuntimeError as error:
        reason = str(error).partition("\n")[0][:200]
    else:
        reason = "" if math.isfinite(value) else "they are NaN or infinite"
    if reason:
        message = f"Second derivatives cannot be had ({reason}), so go by the one-step limit."
        out.finding("note", "no_second_derivative", message)
        return None
    out.chart("lanczos", _lanczos_chart())
    if residual > options.tolerance * abs(value):
        out.finding(
            "warning",
            "sharpness_unsettled",
            f"After {counted(done, 'iteration')}, the sharpness is {number(value)}, give or take "
            f"{number(residual)}, and the true one may be higher. Raise `iterations`.",
        )
    return value


def _one_step_limit(landscape: Landscape, out: Reporter) -> float | None:
    """Double the rate until the step ends above where it began, and then bisect."""
    before, ray = landscape.loss(), on_ranks(Ray)(landscape)
    size, length = ray.size, ray.length
    losses: dict[float, float] = {}

    def rises(rate: float) -> bool:
        losses[rate] = ray.loss_at(rate)
        out.progress(len(losses), _DOUBLINGS + _HALVINGS, "Lengthening one step")
        return not losses[rate] <= before + 1e-6 * abs(before)  # more than rounding

    high = None
    if 0 < length < math.inf:
        rates = (1e-6 * (size or 1) / length * 2**power for power in range(_DOUBLINGS))
        high = next(filter(rises, rates), None)
    if high is None or not any(loss < before for loss in losses.values()):
        why = (
            "never raised the loss" if high is None else "raised the loss without first lowering it"
        )
        out.finding("note", "no_one_step_limit", f"However long, the optimizer's step {why}.")
        return None
    low = high / 2
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if rises(middle) else (middle, high)
    out.rows("one_step", lr=sorted(losses), loss=[losses[rate] for rate in sorted(losses)])
    return high


def _conclude(out: Reporter, own: float, limit: float | None, rises_at: float | None) -> None:
    parts = [f"training is unstable at learning rates above {number(limit)}"] if limit else []
    if rises_at:
        parts.append(
            f"a single step makes the loss worse at learning rates above {number(rises_at)}"
        )
        marks = {"unstable": limit, "one step hurts": rises_at, "yours": own}
        out.chart("one_step", _one_step_chart(marks))
    if not parts:
        out.summary("Cannot tell: neither limit could be measured.")
        return
    out.finding(
        "note",
        "bounds_not_advice",
        "These limits bound stability at the present weights, and do not give the best rate. "
        "Sharpness changes in training, so a warmed-up run may well exceed them. The lr-search "
        "probe finds the rate.",
    )
    out.summary(f"At these weights, {', and '.join(parts)}.")


def _lanczos_chart() -> Chart:
    return Chart(
        title="Estimate of the sharpness",
        caption="The estimate rises towards the true value, and should have levelled off.",
        x=Axis(title="iteration"),
        y=Axis(title="sharpness"),
        traces=[Trace(series="lanczos", x="iteration", y="sharpness", style="points")],
    )


def _one_step_chart(marks: dict[str, float | None]) -> Chart:
    return Chart(
        title="Loss after one step",
        caption="On the batches that the step was taken on. Its lowest point is not the best rate.",
        x=Axis(title="learning rate", log=True),
        y=Axis(title="loss", clip_divergence=True),
        traces=[Trace(series="one_step", x="lr", y="loss", style="points")],
        markers=[
            Marker(
                label=f"{label} {number(rate)}",
                x=rate,
                role="reference" if label == "yours" else "danger",
            )
            for label, rate in marks.items()
            if rate
        ],
        leads=True,
    )
