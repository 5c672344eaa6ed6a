"""Rules about the size of the gradients, and what is left of them in the step."""

import numpy as np

from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.trial import Array
from trainprobe.words import number

FAINTEST = 1e-4
STEEPEST = 1e3
MOST_DAMPED = MOST_UNMOVED = 0.5
#: An adaptive optimizer undoes a steady scaling of its gradients, so it stands more.
HARDEST_CLIP, HARDEST_ADAPTIVE_CLIP = 20, 100
_FIRST_STEPS = 5
# In the names of the state in which an optimizer keeps what rounding would lose.
_KEEPS_REMAINDER = ("kahan", "compensation", "master")


def vanishing_gradient(evidence: Evidence) -> str | None:
    """At both ends of the run: a zero-initialised layer blocks the gradient only at first."""
    layers = _matrices(evidence)
    if len(layers) < 2:
        return None
    names, table = list(layers), np.array(list(layers.values()))
    early, late = table[:, :_FIRST_STEPS].max(1), np.median(table[:, table.shape[1] // 2 :], 1)
    if not (early[0] < FAINTEST * early.max() and late[0] < FAINTEST * late.max()):
        return None
    return (
        f"The gradient's norm fades from {number(early.max())} at {names[early.argmax()]} to "
        f"{number(early[0])} at {names[0]}, and does not recover. Use ReLU-like units, an "
        "initialisation that keeps the scale, normalisation or residual connections."
    )


def exploding_gradient(evidence: Evidence) -> str | None:
    """At the first step, so that the rate has no part in it."""
    first = {name: float(norms[0]) for name, norms in _matrices(evidence).items()}
    if not first or max(first.values()) < 100:
        return None
    largest, last = max(first, key=first.__getitem__), list(first)[-1]
    if first[largest] > STEEPEST * first[last] > 0:
        growth = f"against {number(first[last])} at {last}"
    else:
        scales = evidence.wiring.scales
        given = max(1.0, scales[0][1] or 1.0) if scales else 1.0
        layer, _, scale = max(scales, key=lambda each: each[2], default=("", None, 0.0))
        if scale < STEEPEST / 10 * given:
            return None
        growth = f"and activations grow to a root mean square of {number(scale)} in {layer}"
    return (
        f"Before any training, the gradient's norm is {number(first[largest])} at {largest}, "
        f"{growth}. Start from smaller weights or add normalisation, and set `clip`."
    )


def epsilon_damping(evidence: Evidence) -> str | None:
    damped, touched = np.sum([(0, 0), *evidence.damped.values()], axis=0)
    if damped <= MOST_DAMPED * touched:
        return None
    worst = max(evidence.damped, key=lambda layer: evidence.damped[layer][0])
    return (
        f"For {damped / touched:.0%} of the weights, most of them in {worst.name}, the "
        "root of the optimizer's second moment is below its `eps`, which then shrinks their steps. "
        "Lower `eps`, or remove whatever makes the loss so small."
    )


def updates_rounded_away(evidence: Evidence) -> str | None:
    trainer = evidence.trainer
    layers = evidence.trial_at(trainer.rates.own).unmoved if not evidence.refusal else {}
    unmoved, pushed = np.sum([(0, 0), *layers.values()], axis=0)
    if unmoved <= MOST_UNMOVED * pushed or not trainer.rates.own:
        return None
    if any(word in name for name in evidence.optimizer_state for word in _KEEPS_REMAINDER):
        return None
    worst = max(layers, key=lambda layer: layers[layer][0])
    return (
        f"The weights are in {worst.dtype}, and {unmoved / pushed:.0%} "
        f"of those with a gradient never changed in {len(evidence.own.losses)} steps, most of them "
        f"in {worst.name}: at the rate {number(trainer.rates.own)} their updates round "
        'away. Keep the weights in float32 and set precision="bf16", or use an optimizer with '
        "Kahan summation or stochastic rounding."
    )


def clipping_too_hard(evidence: Evidence) -> str | None:
    if (clip := evidence.trainer.workload.clip) is None:
        return None
    strays = set(evidence.strays)
    table = np.array([norms for p, norms in evidence.gradients.items() if p not in strays])
    totals = np.linalg.norm(table.clip(min=0), axis=0)
    # A rate that is too high raises the later norms, and that is no fault of the clipping.
    typical = float(min(np.median(totals), np.median(totals[:_FIRST_STEPS])))
    if typical < clip * (HARDEST_ADAPTIVE_CLIP if evidence.damped else HARDEST_CLIP):
        return None
    return (
        f"`clip` is {number(clip)}, but the gradient's norm is typically {number(typical)}: "
        f"{(totals > clip).mean():.0%} of steps were clipped, by a factor of about "
        f"{number(typical / clip)}. Raise `clip` to near that norm, so that it cuts only outliers."
    )


def _matrices(evidence: Evidence) -> dict[str, Array]:
    """The gradient norms of the weight matrices that get any, from input to loss."""
    gradients = evidence.gradients
    return {
        p.name: gradients[p].clip(min=0)
        for p in evidence.in_order_of_use
        if p.is_matrix and gradients[p].max() > 0
    }
