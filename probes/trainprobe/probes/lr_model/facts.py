"""What is known of the real run before any trial."""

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
    own_lr: float
    steps: int
    step_examples: int
    #: Over the training data. A stream that has not ended counts as one.
    passes: float
    #: Trained weights for each example of the training data.
    weights_per_example: float
    #: The root mean square of a typical trained matrix.
    weight_size: float
    #: The schedule's share of its peak: on average, and at the end.
    mean_share: float
    last_share: float
    #: The share of a weight that one step decays away, for each unit of rate.
    weight_decay: float
    #: Whether the optimizer's steps ignore the gradient's scale, as Adam's do.
    is_adaptive: bool
    has_batch_norm: bool
    #: The optimizer's mean step at the rate 1 over its first 1, 2, 4 ... steps, as powers of two.
    gains: tuple[float, ...]
    #: What the user's finished runs of the same command show.
    orderings: Sequence[Ordering] = ()

    @property
    def decays(self) -> bool:
        return self.last_share < 0.9

    def gain(self, steps: float) -> float:
        """Past the last that was rehearsed, it goes on as it ended."""
        if len(self.gains) < 2:
            return 0.0
        beyond = max(0, math.log2(steps) - len(self.gains) + 1)
        within = np.interp(math.log2(steps), range(len(self.gains)), self.gains)
        return float(within + beyond * (self.gains[-1] - self.gains[-2]))


def with_decay(facts: RunFacts) -> RunFacts:
    """The same run under a cosine decay, whose mean rate is half its peak."""
    return replace(facts, mean_share=0.5, last_share=0.0)


def facts_of(context: ProbeContext) -> RunFacts:
    trainer, steps = context.trainer, context.schedule.steps
    try:
        shape = context.schedule.compressed(_SHAPE_POINTS)
    except WorkloadError:  # a range test follows no schedule, so it takes one that has no shape
        shape = [1.0]
    rows = (trainer.stream.length or 0) * context.batch_size or context.run_examples
    model = on_ranks(model_facts)(trainer, steps)
    sizes = model.gains
    means = (statistics.fmean(sizes[: 2**power]) for power in range(len(sizes).bit_length()))
    return RunFacts(
        own_lr=trainer.rates.own,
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
