"""The facts about the real run that are known before any trial."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainprobe.errors import WorkloadError
from trainprobe.measure.model_facts import model_facts
from trainprobe.probes.lr_model.finished import Ordering, orderings
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext

_SHAPE_POINTS = 200


@dataclass(frozen=True, kw_only=True)
class RunFacts:
    """The benchmarks' recordings store these fields by name."""

    #: The baseline's peak learning rate.
    own_lr: float
    steps: int
    step_examples: int
    #: Epochs over the training data. A stream of unknown length counts as one.
    passes: float
    #: Trained weights for each example of the training data.
    weights_per_example: float
    #: The root mean square of a typical trained matrix.
    weight_size: float
    #: The schedule's learning rate as a fraction of its peak: on average, and at the end.
    mean_share: float
    last_share: float
    #: The fraction of a weight that one step decays away, per unit of learning rate.
    weight_decay: float
    #: Whether the optimizer's steps ignore the gradient's scale, as Adam's do.
    is_adaptive: bool
    has_batch_norm: bool
    #: The log2 of the optimizer's mean step size at learning rate 1, over its first 1, 2, 4 ...
    #: steps.
    gains: tuple[float, ...]
    #: How the user's finished runs of the same command rank their learning rates.
    orderings: Sequence[Ordering] = ()

    @property
    def decays(self) -> bool:
        return self.last_share < 0.9

    def gain(self, steps: float) -> float:
        """Interpolate `gains` at this many steps, and extrapolate linearly past the last."""
        if len(self.gains) < 2:
            return 0.0
        beyond = max(0, math.log2(steps) - len(self.gains) + 1)
        within = np.interp(math.log2(steps), range(len(self.gains)), self.gains)
        return float(within + beyond * (self.gains[-1] - self.gains[-2]))


def with_decay(facts: RunFacts) -> RunFacts:
    """Return the same run under a cosine decay, whose mean learning rate is half its peak."""
    return replace(facts, mean_share=0.5, last_share=0.0)


def facts_of(context: ProbeContext) -> RunFacts:
    trainer, steps = context.trainer, context.schedule.steps
    try:
        shape = context.schedule.compressed(_SHAPE_POINTS)
    except WorkloadError:  # a range test needs no schedule, so treat it as constant
        shape = [1.0]
    rows = (trainer.stream.length or 0) * context.batch_size or context.run_examples
    model = on_ranks(model_facts)(trainer, steps)
    sizes = model.gains
    means = (statistics.fmean(sizes[: 2**power]) for power in range(len(sizes).bit_length()))
    return RunFacts(
        own_lr=trainer.rates.baseline,
        steps=steps,
        step_examples=context.step_examples,
        passes=context.run_examples / rows,
        weights_per_example=model.trained_weights / rows,
        weight_size=model.weight_size,
        mean_share=statistics.fmean(shape),
        # A schedule-free optimizer's averaging does the work of a decay.
        last_share=0.0
        if model.is_schedule_free
        else statistics.fmean(shape[-_SHAPE_POINTS // 50 :]),
        weight_decay=model.weight_decay,
        is_adaptive=model.is_adaptive,
        has_batch_norm=model.has_batch_norm,
        gains=tuple(round(math.log2(mean), 4) for mean in means),
        orderings=orderings((run.lr, run.loss) for run in context.finished_runs),
    )
