"""Rules about how the model, the loss and the optimizer are put together."""

from contextlib import suppress

from trainprobe.measure.forward_passes import UPDATE, epsilon_lost_in_float16, origin_of_non_finite
from trainprobe.measure.layer_trace import Layer
from trainprobe.measure.mixing import find_mixing
from trainprobe.measure.tracing import place
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.trial import lr_at
from trainprobe.remote import on_ranks
from trainprobe.words import counted, number, some_of

MAX_DEAD = 0.75


def non_finite_at_once(evidence: Evidence) -> str | None:
    run = evidence.trial_at(evidence.trainer.rates.baseline)
    return non_finite_value(evidence) if len(run.losses) == 1 else None


def non_finite_value(evidence: Evidence) -> str | None:
    run = evidence.trial_at(evidence.trainer.rates.baseline)
    if not run.diverged:
        return None
    step, origin = len(run.losses) - 1, None
    lrs = [lr_at(earlier, evidence.steps, run.lr) for earlier in range(step)]
    with suppress(Exception):  # report it even if its origin cannot be found
        origin = on_ranks(origin_of_non_finite)(evidence.rewind(), lrs)
    fact = f"Training met NaN or infinity at step {step} (batch {run.batches[step]})"
    if origin == UPDATE and (epsilon := on_ranks(epsilon_lost_in_float16)(evidence.trainer)):
        return (
            f"{fact}, first from {origin}. The weights are in float16, where its `eps` of "
            f"{number(epsilon)} is 0, so it divides by 0. Keep the weights in float32, and set "
            '`precision="fp16"`.'
        )
    return (
        f"{fact}{f', first from {origin}' if origin else ''}. Look there for a log, root or "
        "division that reaches 0 or below, or an overflow, and clamp its input."
    )


def broadcast_target(evidence: Evidence) -> str | None:
    if not evidence.wiring.broadcast:
        return None
    operation, output, target = evidence.wiring.broadcast
    return (
        f"The loss's `{operation}` gets outputs of shape {output} and targets of shape {target}. "
        "Broadcasting compares every output with every target, so the model can learn only their "
        "mean. Give both one shape, with .squeeze(-1) or .view_as()."
    )


def double_softmax(evidence: Evidence) -> str | None:
    if not evidence.wiring.squashed_twice:
        return None
    function, operation = evidence.wiring.squashed_twice
    signs = "are never negative and sum to 1" if function == "softmax" else "come from a sigmoid"
    return (
        f"The values that reach `{operation}` {signs}, but it expects logits and applies a "
        f"{function} itself. That flattens the gradient. Remove the model's last {function}."
    )


def examples_mixed(evidence: Evidence) -> str | None:
    batch = evidence.sample[0]
    if not (mixing := on_ranks(find_mixing)(evidence.rewind(), batch)):
        return None
    return (
        f"{mixing.share:.0%} of the model's outputs changed when only other examples in the batch "
        f"did, starting in {place(mixing.module)}. Check `batch_first`, each `dim=`, and any "
        "view or reshape that should be a transpose."
    )


def not_in_optimizer(evidence: Evidence) -> str | None:
    if not evidence.unoptimized:
        return None
    unoptimized = [p.name for p in evidence.unoptimized if (evidence.gradients[p] >= 0).any()]
    if not unoptimized:
        return None
    return (
        f"No optimizer holds {some_of(unoptimized)}, so those weights get gradients but never "
        "change. Build the optimizer after the model's last change. To freeze a layer on purpose, "
        "call requires_grad_(False) on it."
    )


def no_gradient(evidence: Evidence) -> str | None:
    if evidence.training_error and "no trainable parameter" in str(evidence.training_error):
        return str(evidence.training_error)
    order = set(evidence.in_order_of_use)
    if not (cut_off := [p.name for p in _unreached(evidence) if p in order]):
        return None
    return (
        f"In {counted(len(evidence.baseline.losses), 'step')}, no gradient reached "
        f"{some_of(cut_off)}. Check the code that follows {cut_off[-1]} for .detach(), .data, "
        "no_grad(), a conversion to NumPy, or an unused result. To freeze a layer on purpose, "
        "call requires_grad_(False) on it."
    )


def unused_layers(evidence: Evidence) -> str | None:
    if not (unused := [p.name for p in _unreached(evidence)]):
        return None
    return (
        f"The forward pass never uses {some_of(unused)}, so no gradient arrives there. Call the "
        "layer in `forward`, or remove it."
    )


def _unreached(evidence: Evidence) -> list[Layer]:
    trained = {layer for layer in evidence.layers if layer.is_in_model and layer.is_optimized}
    return [p for p, norms in evidence.gradients.items() if p in trained and (norms < 0).all()]


def zero_gradient(evidence: Evidence) -> str | None:
    """Check only matrices: a bias before BatchNorm has no gradient, and needs none."""
    gradients = evidence.gradients.items()
    stuck = [p.name for p, norms in gradients if p.is_matrix and norms.max() == 0]
    if not stuck:
        return None
    return (
        f"The gradient of {some_of(stuck)} was exactly 0 in every step. Look for round, sign or a "
        "factor of 0 on the way to the loss, and for layers in a row that all start at zero."
    )


def dead_from_the_start(evidence: Evidence) -> str | None:
    start, end = evidence.dead_at_start, evidence.dead_at_end
    shares = {layer: min(share, end.get(layer, share)) for layer, share in start.items()}
    remedy = "Check the bias and the initialisation of the layer before it."
    return _describe_dead_units(evidence, shares, "both before and after training", remedy)


def dead_after_training(evidence: Evidence) -> str | None:
    remedy = (
        "Lower the learning rate, warm up for longer, normalise the layer's input, or use a leaky "
        "unit."
    )
    return _describe_dead_units(
        evidence, evidence.dead_at_end, f"after {len(evidence.baseline.losses)} steps", remedy
    )


def _describe_dead_units(
    evidence: Evidence, shares: dict[str, float], when: str, remedy: str
) -> str | None:
    dead = [f"`{layer}` ({share:.0%})" for layer, share in shares.items() if share >= MAX_DEAD]
    if not dead:
        return None
    return (
        f"Most units of {some_of(dead)} were inactive for every example in {len(evidence.sample)} "
        f"batches, {when}, so they pass no gradient. {remedy}"
    )
