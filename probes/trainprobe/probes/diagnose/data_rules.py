"""Rules about the values in `train`, and their order."""

from trainprobe.measure.data_faults import first_non_finite, has_floats, order_of_targets
from trainprobe.probes.diagnose.evidence import Evidence
from trainprobe.remote import on_ranks
from trainprobe.words import counted, number, some_of

MAX_INPUT, MIN_INPUT = 20.0, 1e-3
MAX_TARGET_AGREEMENT = 0.4


def non_finite_input(evidence: Evidence) -> str | None:
    if not (bad := sorted(evidence.trainer.usage.bad_batches)):
        return None
    where = ""
    if found := on_ranks(first_non_finite)(evidence.rewind(), bad[0]):
        tensor, count, index = found
        values = counted(count, "such value")
        where = f" In the first, tensor {tensor} has {values}, from index {index}."
    return (
        f"{counted(len(bad), 'batch', 'batches')} of `train` held NaN or infinity that reached "
        f"the loss or its gradient (counting from 0: {some_of(bad)}).{where} The probe skipped "
        "them, but one would make the real run diverge. Clean or mask those values."
    )


def unscaled_input(evidence: Evidence) -> str | None:
    """Check the input of the first weight matrix, since a model may scale its data itself."""
    if not evidence.wiring.scales:
        return None
    layer, scale, _ = evidence.wiring.scales[0]
    if not scale or not (scale > MAX_INPUT or scale < MIN_INPUT):
        return None
    if scale < MIN_INPUT and not on_ranks(has_floats)(evidence.sample[0]):
        return None
    return (
        f"The input of {layer} has a root mean square of {number(scale)}, where initial weights "
        "expect about 1. Standardise each feature; for pixels, divide by 255 exactly once."
    )


def unshuffled_data(evidence: Evidence) -> str | None:
    trainer = evidence.rewind()
    targets = on_ranks(order_of_targets)(trainer, evidence.steps * trainer.workload.accumulation)
    if targets is None:
        return None
    seen = f"In the first {counted(targets.batches, 'batch', 'batches')} of `train`"
    remedy = "Each step then pulls the model towards one part of the data: pass shuffle=True."
    if targets.only_value is not None:
        return f"{seen}, every target is {targets.only_value:g}. {remedy}"
    if targets.equal is None:
        agreement = targets.rank_correlation or 0.0
        found = f"have a rank correlation of {agreement:.2f}, where shuffled ones have 0"
    else:
        alike, chance = targets.equal
        agreement = (alike - chance) / (1 - chance)
        found = f"are equal {alike:.0%} of the time, against {chance:.0%} by chance"
    return (
        f"{seen}, targets half a batch apart {found}. {remedy}"
        if agreement > MAX_TARGET_AGREEMENT
        else None
    )
