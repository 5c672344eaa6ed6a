"""Rules about the size of the gradients, and how much of them reaches the weights."""

import numpy as np

from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.trial import Array
from trainprobe.words import number

MIN_GRADIENT_RATIO = 1e-4
MAX_GRADIENT_RATIO = 1e3
MAX_DAMPED = MAX_UNMOVED = 0.5
#: An adaptive optimizer undoes a steady scaling of its gradients, so it tolerates more clipping.
MAX_CLIP_FACTOR, MAX_ADAPTIVE_CLIP_FACTOR = 20, 100
_FIRST_STEPS = 5
# An optimizer whose state has one of these in a key keeps what rounding would lose.
_KEEPS_REMAINDER = ("kahan", "compensation", "master")


def vanishing_gradient(evidence: Evidence) -> str | None:
    """Check both ends of the run, since a zero-initialised layer blocks the gradient at first."""
    layers = _matrices(evidence)
    if len(layers) < 2:
        return None
    names, table = list(layers), np.array(list(layers.values()))
    early, late = table[:, :_FIRST_STEPS].max(1), np.median(table[:, table.shape[1] // 2 :], 1)
    if not (
        early[0] < MIN_GRADIENT_RATIO * early.max() and late[0] < MIN_GRADIENT_RATIO * late.max()
    ):
        return None
    return (
        f"The gradient norm shrinks from {number(early.max())} at {names[early.argmax()]} to "
        f"{number(early[0])} at {names[0]}, and does not recover. Use ReLU-like units, an "
        "initialisation that keeps the scale, normalisation or residual connections."
    )


def exploding_gradient(evidence: Evidence) -> str | None:
    """Check only the first step, so that the learning rate cannot be the cause."""
    first = {name: float(norms[0]) for name, norms in _matrices(evidence).items()}
    if not first or max(first.values()) < 100:
        return None
    largest, last = max(first, key=first.__getitem__), list(first)[-1]
    if first[largest] > MAX_GRADIENT_RATIO * first[last] > 0:
        growth = f"against {number(first[last])} at {last}"
    else:
        scales = evidence.wiring.scales
        given = max(1.0, scales[0][1] or 1.0) if scales else 1.0
        layer, _, scale = max(scales, key=lambda each: each[2], default=("", None, 0.0))
        if scale < MAX_GRADIENT_RATIO / 10 * given:
            return None
        growth = f"and activations grow to a root mean square of {number(scale)} in {layer}"
    return (
        f"Before any training, the gradient norm is {number(first[largest])} at {largest}, "
        f"{growth}. Start from smaller weights or add normalisation, and set `clip`."
    )


def epsilon_damping(evidence: Evidence) -> str | None:
    damped, touched = np.sum([(0, 0), *evidence.damped.values()], axis=0)
    if damped <= MAX_DAMPED * touched:
        return None
    worst = max(evidence.damped, key=lambda layer: evidence.damped[layer][0])
    return (
        f"For {damped / touched:.0%} of the weights, most of them in {worst.name}, the "
        "root of the optimizer's second moment is below its `eps`, which then shrinks their steps. "
        "Lower `eps`, or remove whatever makes the loss so small."
    )


def updates_rounded_away(evidence: Evidence) -> str | None:
    trainer = evidence.trainer
    layers = (
        evidence.trial_at(trainer.rates.baseline).unmoved if not evidence.training_error else {}
    )
    unmoved, with_gradient = np.sum([(0, 0), *layers.values()], axis=0)
    if unmoved <= MAX_UNMOVED * with_gradient or not trainer.rates.baseline:
        return None
    if any(word in name for name in evidence.optimizer_state for word in _KEEPS_REMAINDER):
        return None
    worst = max(layers, key=lambda layer: layers[layer][0])
    return (
        f"The weights are in {worst.dtype}, and {unmoved / with_gradient:.0%} of those with a "
        f"gradient never changed in {len(evidence.baseline.losses)} steps, most of them in "
        f"{worst.name}. At a learning rate of {number(trainer.rates.baseline)}, their updates "
        'are lost to rounding. Keep the weights in float32 and set precision="bf16", or use an '
        "optimizer with Kahan summation or stochastic rounding."
    )


def clipping_too_hard(evidence: Evidence) -> str | None:
    if (clip := evidence.trainer.workload.clip) is None:
        return None
    unoptimized = set(evidence.unoptimized)
    table = np.array(
        [norms for layer, norms in evidence.gradients.items() if layer not in unoptimized]
    )
    totals = np.linalg.norm(table.clip(min=0), axis=0)
    # Too high a learning rate raises the later norms, which is not the clipping's fault.
    typical = float(min(np.median(totals), np.median(totals[:_FIRST_STEPS])))
    if typical < clip * (MAX_ADAPTIVE_CLIP_FACTOR if evidence.damped else MAX_CLIP_FACTOR):
        return None
    return (
        f"`clip` is {number(clip)}, but the gradient norm is typically {number(typical)}: "
        f"{(totals > clip).mean():.0%} of steps were clipped, by a factor of about "
        f"{number(typical / clip)}. Raise `clip` to near that norm, so that it cuts only outliers."
    )


def _matrices(evidence: Evidence) -> dict[str, Array]:
    """Return the gradient norms of each weight matrix that has any, from input to loss."""
    gradients = evidence.gradients
    return {
        layer.name: gradients[layer].clip(min=0)
        for layer in evidence.in_order_of_use
        if layer.is_matrix and gradients[layer].max() > 0
    }
