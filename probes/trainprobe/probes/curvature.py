"""Measure the sharpness, and two learning rates that bound stability at the current weights.

One limit comes from the top eigenvalue of the preconditioned Hessian. The other comes from forward
passes along the optimizer's next step.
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
_DOUBLINGS, _BISECTIONS = 36, 8


def run(options: Curvature, context: ProbeContext) -> None:
    trainer, out = context.trainer, context.out
    context.require_unsharded_weights("The curvature probe")
    landscape = on_ranks(Landscape)(trainer, [trainer.next_batch() for _ in range(options.batches)])
    context.rewind()
    if not math.isfinite(landscape.loss()):
        raise WorkloadError(
            "The loss is not finite, so it has no curvature. Run the diagnose probe."
        )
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
        why = (
            "the sharpness is not above 0"
            if threshold
            else "no formula is known for this optimizer"
        )
        out.finding("note", "no_stability_limit", f"There is no stability limit here: {why}.")
    _report(out, trainer.rates.baseline, limit, rises_at)


def _fill_second_moments(context: ProbeContext, steps: int) -> bool:
    """Give the optimizer second moments if it uses them, and return whether it does.

    A new Adam has none. Steps at learning rate 0 fill them in without moving any weight.
    """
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
    """Return the top eigenvalue, or `None` if the loss cannot be differentiated twice."""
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
        message = f"Could not compute second derivatives ({reason}), so use the one-step limit."
        out.finding("note", "no_second_derivative", message)
        return None
    out.chart("lanczos", _lanczos_chart())
    if residual > options.tolerance * abs(value):
        out.finding(
            "warning",
            "sharpness_unsettled",
            f"After {counted(done, 'iteration')}, the sharpness is {number(value)} ± "
            f"{number(residual)}, and the true value may be higher. Raise `iterations`.",
        )
    return value


def _one_step_limit(landscape: Landscape, out: Reporter) -> float | None:
    """Double the learning rate until one step raises the loss, and then bisect."""
    before, ray = landscape.loss(), on_ranks(Ray)(landscape)
    size, length = ray.size, ray.length
    losses: dict[float, float] = {}

    def raises_loss(lr: float) -> bool:
        losses[lr] = ray.loss_at(lr)
        out.progress(len(losses), _DOUBLINGS + _BISECTIONS, "Trying larger steps")
        return not losses[lr] <= before + 1e-6 * abs(before)  # more than rounding

    high = None
    if 0 < length < math.inf:
        lrs = (1e-6 * (size or 1) / length * 2**power for power in range(_DOUBLINGS))
        high = next(filter(raises_loss, lrs), None)
    if high is None or not any(loss < before for loss in losses.values()):
        why = (
            "never raised the loss" if high is None else "raised the loss without first lowering it"
        )
        out.finding(
            "note",
            "no_one_step_limit",
            f"There is no one-step limit: as the learning rate rose, a step {why}.",
        )
        return None
    low = high / 2
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if raises_loss(middle) else (middle, high)
    out.rows("one_step", lr=sorted(losses), loss=[losses[lr] for lr in sorted(losses)])
    return high


def _report(out: Reporter, baseline_lr: float, limit: float | None, rises_at: float | None) -> None:
    parts = [f"training is unstable at learning rates above {number(limit)}"] if limit else []
    if rises_at:
        parts.append(
            f"a single step makes the loss worse at learning rates above {number(rises_at)}"
        )
        marks = {"unstable": limit, "one step raises the loss": rises_at, "yours": baseline_lr}
        out.chart("one_step", _one_step_chart(marks))
    if not parts:
        out.summary("Cannot tell: neither limit could be measured.")
        return
    out.finding(
        "note",
        "bounds_not_advice",
        "These are limits of stability at the current weights, not advice. Sharpness changes "
        "during training, so a run with a warm-up may well exceed them. To find the best learning "
        "rate, use the lr-search probe.",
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
        caption="Measured on the batches that the step used. The lowest point is not the best "
        "learning rate.",
        x=Axis(title="learning rate", log=True),
        y=Axis(title="loss", clip_divergence=True),
        traces=[Trace(series="one_step", x="lr", y="loss", style="points")],
        markers=[
            Marker(
                label=f"{label} {number(lr)}",
                x=lr,
                role="reference" if label == "yours" else "danger",
            )
            for label, lr in marks.items()
            if lr
        ],
        leads=True,
    )
