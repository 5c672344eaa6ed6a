"""Rules about what `train` holds, and in what order."""

from trainprobe.measure.data_faults import first_non_finite, has_floats, order_of_targets
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.remote import on_ranks
from trainprobe.words import counted, number, some_of

LARGEST_INPUT, SMALLEST_INPUT = 20.0, 1e-3
MOST_ORDER = 0.4


def non_finite_input(evidence: Evidence) -> str | None:
    if not (bad := sorted(evidence.trainer.usage.bad_batches)):
        return None
    where = ""
    if found := on_ranks(first_non_finite)(evidence.rewound(), bad[0]):
        tensor, count, index = found
        values = counted(count, "such value")
        where = f" In the first, tensor {tensor} has {values}, from index {index}."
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
    if scale < SMALLEST_INPUT and not on_ranks(has_floats)(evidence.sample[0]):
        return None
    return (
        f"The input of {layer} has a root mean square of {number(scale)}, where initial weights "
        "expect about 1. Standardise each feature; for pixels, divide by 255 exactly once."
    )


def unshuffled_data(evidence: Evidence) -> str | None:
    trainer = evidence.rewound()
    targets = on_ranks(order_of_targets)(trainer, evidence.steps * trainer.workload.accumulation)
    if targets is None:
        return None
    seen = f"In the first {counted(targets.batches, 'batch', 'batches')} of `train`"
    remedy = "Each step then pulls the model towards one part of the data: pass shuffle=True."
    if targets.only_value is not None:
        return f"{seen}, every target is {targets.only_value:g}. {remedy}"
    if targets.equal is None:
        order = targets.rank_correlation or 0.0
        found = f"have a rank correlation of {order:.2f}, where shuffled ones have 0"
    else:
        alike, chance = targets.equal
        order = (alike - chance) / (1 - chance)
        found = f"are equal {alike:.0%} of the time, against {chance:.0%} by chance"
    return f"{seen}, targets half a batch apart {found}. {remedy}" if order > MOST_ORDER else None
