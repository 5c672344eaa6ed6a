"""Inspecting forward passes on the first batches.

Every rank uses rank 0's batches, so that all reach the same findings and make the same passes.
"""

import math
from typing import Any

import torch

from trainprobe.engine.data.batches import copy_to, is_finite
from trainprobe.engine.optional import eagerly
from trainprobe.engine.ranks import RANKS, shard_of
from trainprobe.engine.trainer import Trainer
from trainprobe.measure.layer_trace import Layer, layers_of
from trainprobe.measure.tracing import NonFiniteOrigins, Wiring, traced_loss

UPDATE = "the optimizer's update"


def next_batches(trainer: Trainer, count: int) -> list[Any]:
    batches = [trainer.next_batch() for _ in range(count)]
    if RANKS.count == 1:
        return batches
    return RANKS.gather(copy_to(batches, torch.device("cpu")))[0]  # type: ignore[no-any-return]


@torch.no_grad()
def finite_losses(trainer: Trainer, batches: list[Any]) -> list[float]:
    return list(filter(math.isfinite, map(trainer.read_loss, batches)))


def trace_wiring(trainer: Trainer, batch: Any) -> tuple[Wiring, list[Layer]]:
    """Trace one forward pass. Also return the layers, in the order of their first use."""
    layers, wiring = layers_of(trainer), Wiring(set(trainer.model.parameters()))
    with trainer.snapshot(parameters=False):
        traced_loss(trainer, batch, wiring)
    return wiring, [layers[weight] for weight in wiring.used if weight in layers]


def origin_of_non_finite(trainer: Trainer, lrs: list[float]) -> str | None:
    """Take a step at each learning rate, then find where the next step makes NaN or infinity."""

    def are_weights_finite() -> bool:
        return RANKS.every(is_finite(list(map(shard_of, trainer.parameters))))

    began_finite = are_weights_finite()
    for lr in lrs:
        trainer.step(lr)
    if began_finite and not are_weights_finite():
        return UPDATE
    for _ in range(trainer.workload.accumulation):
        origins = NonFiniteOrigins()
        loss = traced_loss(trainer, trainer.next_batch(), origins)
        if not RANKS.every(bool(loss.isfinite())):
            return next(filter(None, RANKS.gather(origins.forward.get(loss))), None)
        with eagerly():
            loss.backward()
        if origin := next(filter(None, RANKS.gather(origins.backward)), None):
            return f"the gradient of {origin}"
    return None


def epsilon_lost_in_float16(trainer: Trainer) -> float | None:
    """Return an optimizer's epsilon if it rounds to 0 in its float16 weights' type."""
    for group in trainer.rates.groups:
        epsilon, is_half = group.get("eps"), any(w.dtype is torch.float16 for w in group["params"])
        if isinstance(epsilon, float) and is_half and not torch.tensor(epsilon).half():
            return epsilon
    return None
