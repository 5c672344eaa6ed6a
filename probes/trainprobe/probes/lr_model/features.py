"""The regression's features, which shift the predicted best learning rate or widen its range.

Learning rates are in log2 throughout, so a shift of -1 halves the learning rate.
"""

import math
from dataclasses import dataclass

from trainprobe.probes.lr_model.facts import RunFacts


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the trials of one length show about the valley of loss against learning rate."""

    steps: float
    #: The log2 of the learning rate at the valley's centre.
    centre: float
    #: The fraction of the untrained loss that the best trial removed.
    progress: float
    #: From 0 to 1. It is 1 if a third of the centre's learning rate does as well as the best.
    flatness: float = 0.5
    #: 1 if the best learning rate was the highest tried, -1 if it was the lowest, else 0.
    open_side: int = 0
    #: The lowest power above the centre that ended worse than no training.
    diverged_power: float = math.inf
    #: Whether only a few widely spaced learning rates were tried.
    is_coarse: bool = False


def features(facts: RunFacts, reading: Reading) -> dict[str, float]:
    longer = max(0.0, math.log2(facts.steps / reading.steps))
    decay = facts.weight_decay * facts.mean_share * 2**reading.centre
    step = reading.centre + facts.gain(reading.steps) - math.log2(facts.weight_size)
    known = about_the_run(facts)
    return known | {
        # Doublings of length from the trial to the run.
        "longer": longer,
        # Without a decay, the final weights stay noisy, and that costs a longer run more.
        "longer_without_decay": longer * facts.last_share,
        # Weight decay acts over 1 / (lr * decay) steps, so it matters only in runs longer than
        # that.
        "weight_decay": math.log2((4 + decay * facts.steps) / (4 + decay * reading.steps)),
        # Some optimizers, such as Adagrad and RAdam, take larger or smaller steps early on.
        "gain": facts.gain(reading.steps) - facts.gain(facts.steps),
        # Steps as large as the weights can help a short trial, but not a long run. The exception is
        # a trial that removed most of the loss: there the weights did have to grow.
        "large_steps": min(max(step + 2, -1.5), 4) * facts.is_adaptive * (1 - reading.progress),
        # If lower learning rates already do nearly as well, the run has time to memorise.
        "memorising_easily": known["memorising"] * reading.flatness,
        # The longer the run, the more a small batch's noise penalises a high learning rate.
        "longer_batch": longer * min(max(math.log2(facts.step_examples) - 6, -2), 2),
        "no_decay": facts.last_share,
        "flatness": reading.flatness,
        "progress": reading.progress,
        "open_side": reading.open_side,
        "coarse": float(reading.is_coarse),
    }


def about_the_run(facts: RunFacts) -> dict[str, float]:
    """Return the features that do not depend on any trial."""
    capacity = facts.weights_per_example / (1 + facts.weights_per_example)
    return {
        "constant": 1.0,
        # Epochs over data that the model is large enough to memorise.
        "memorising": math.log2(1 + facts.passes / 4) * capacity,
        # The same with a far higher cap on capacity. Short trials say little about such a run.
        "overtraining": math.log2(1 + facts.passes * min(facts.weights_per_example, 32) / 32),
        # Batch norm makes the loss independent of the weights' scale, so short trials tolerate
        # almost any learning rate.
        "batch_norm": float(facts.has_batch_norm),
    }
