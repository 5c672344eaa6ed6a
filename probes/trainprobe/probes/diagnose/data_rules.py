"""Rules about what `train` holds, and in what order."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import RandomSampler

from trainprobe.engine.data.batches import is_finite, tensors_in
from trainprobe.errors import ProbeError
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.probes.diagnose.tracing import rms
from trainprobe.words import counted, number, some_of

LARGEST_INPUT, SMALLEST_INPUT = 20.0, 1e-3
MOST_ORDER = 0.4
_FEWEST_TARGETS = 64
_TARGET_KEYS = ("labels", "label", "targets", "target", "y")


def non_finite_input(evidence: Evidence) -> str | None:
    if not (bad := sorted(evidence.trainer.usage.bad_batches)):
        return None
    [batch] = evidence.rewound().stream.peek(1, bad[0])
    where = ""
    for index, tensor in enumerate(tensors_in(batch)):
        if not where and not is_finite(tensor):
            broken = (~tensor.isfinite()).nonzero()
            where = (
                f" In the first, tensor {index} has {counted(len(broken), 'such value')}, "
                f"from index {broken[0].tolist()}."
            )
    return (
        f"{counted(len(bad), 'batch', 'batches')} of `train` held NaN or infinity that reached the "
        f"loss or its gradient (counting from 0: {some_of(bad)}).{where} They were skipped here, "
        "but one would ruin the real run: clean or mask those values."
    )


def unscaled_input(evidence: Evidence) -> str | None:
    """Judged where the data meets its first weights, since a model may scale it by itself."""
    if not evidence.wiring.scales:
        return None
    layer, scale, _ = evidence.wiring.scales[0]
    if not scale or not (scale > LARGEST_INPUT or scale < SMALLEST_INPUT):
        return None
    if scale < SMALLEST_INPUT and not any(map(rms, tensors_in(evidence.sample[0]))):
        return None
    return (
        f"The input of {layer} has a root mean square of {number(scale)}, where initial weights "
        "expect about 1. Standardise each feature; for pixels, divide by 255 exactly once."
    )


def unshuffled_data(evidence: Evidence) -> str | None:
    """Compares targets half a batch apart, so that samplers of small same-class sets pass."""
    trainer = evidence.rewound()
    if isinstance(getattr(trainer.stream.source, "sampler", None), RandomSampler):
        return None
    count = evidence.steps * trainer.workload.accumulation
    batches = [_targets(batch) for batch in trainer.stream.peek(count)]
    targets = torch.cat([batch.reshape(len(batch), -1)[:, 0] for batch in batches])
    targets, lag = targets[targets.isfinite()], max(1, len(batches[0]) // 2)
    if len(targets) < _FEWEST_TARGETS or len(batches) < 2:
        return None
    seen = f"In the first {counted(len(batches), 'batch', 'batches')} of `train`"
    remedy = "Each step then pulls the model towards one part of the data: pass shuffle=True."
    if (targets == targets[0]).all():
        one_each = batches[0].numel() == len(batches[0])
        return f"{seen}, every target is {targets[0].item():g}. {remedy}" if one_each else None
    if targets.is_floating_point():
        ranks = targets.unique(return_inverse=True)[1].double()
        order = float(torch.corrcoef(torch.stack([ranks[:-lag], ranks[lag:]]))[0, 1])
        found = f"have a rank correlation of {order:.2f}, where shuffled ones have 0"
    else:
        chance = float((targets.unique(return_counts=True)[1] / len(targets)).square().sum())
        alike = float((targets[:-lag] == targets[lag:]).double().mean())
        order = (alike - chance) / (1 - chance)
        found = f"are equal {alike:.0%} of the time, against {chance:.0%} by chance"
    return f"{seen}, targets half a batch apart {found}. {remedy}" if order > MOST_ORDER else None


def _targets(batch: Any) -> Tensor:
    if isinstance(batch, Mapping):
        found = next((batch[key] for key in _TARGET_KEYS if key in batch), None)
    else:
        found = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else None
    if not isinstance(found, Tensor) or not found.dim() or not found.numel():
        raise ProbeError("The batches hold no targets in second place or under `labels`.")
    targets = found.detach().cpu()
    is_one_hot = targets.dim() == 2 and targets.size(1) > 1 and bool((targets.sum(1) == 1).all())
    if is_one_hot:
        return targets.float().argmax(1)
    # A copy of two columns, so that large targets are not all held at once.
    return targets.reshape(len(targets), -1)[:, :2].clone()
