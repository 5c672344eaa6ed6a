"""The quantities that move a run's best rate away from a short training's, or make it less sure.

Rates are powers of two throughout, so a shift of -1 halves the rate.
"""

import math
from dataclasses import dataclass

from trainprobe.probes.lr_model.facts import RunFacts


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What short trainings show of the valley of loss against rate."""

    steps: float
    centre: float
    #: The share of the first loss that the best training took away.
    progress: float
    #: From 0 to 1: how little was lost at a third of the centre's rate.
    flatness: float = 0.5
    #: 1 if the best rate was the highest that was tried, and -1 if it was the lowest.
    open_side: int = 0
    #: The lowest rate above the centre that ended worse than no training.
    ruinous: float = math.inf
    #: Whether only a few rates far apart were tried.
    is_coarse: bool = False


def features(facts: RunFacts, reading: Reading) -> dict[str, float]:
    longer = max(0.0, math.log2(facts.steps / reading.steps))
    decay = facts.weight_decay * facts.mean_share * 2**reading.centre
    step = reading.centre + facts.gain(reading.steps) - math.log2(facts.weight_size)
    known = about_the_run(facts)
    return known | {
        # Doublings of length from the trial to the run.
        "longer": longer,
        # A rate that never decays leaves noise, which a longer run has more to lose by.
        "longer_without_decay": longer * facts.last_share,
        # Weight decay acts over 1 / (rate x decay) steps: a run that outlasts those feels it.
        "weight_decay": math.log2((4 + decay * facts.steps) / (4 + decay * reading.steps)),
        # The optimizer's own steps are larger or smaller early on, as with Adagrad and RAdam.
        "gain": facts.gain(reading.steps) - facts.gain(facts.steps),
        # A trial may gain by steps as large as the weights themselves, and a long run does not.
        # But where they took most of the loss away, the weights did have to grow.
        "large_steps": min(max(step + 2, -1.5), 4) * facts.is_adaptive * (1 - reading.progress),
        # Where lower rates do nearly as well already, the run has time to learn the data by heart.
        "memorising_easily": known["memorising"] * reading.flatness,
        # A small batch's noise counts against a high rate more, the longer the run.
        "longer_batch": longer * min(max(math.log2(facts.step_examples) - 6, -2), 2),
        "no_decay": facts.last_share,
        "flatness": reading.flatness,
        "progress": reading.progress,
        "open_side": reading.open_side,
        "coarse": float(reading.is_coarse),
    }


def about_the_run(facts: RunFacts) -> dict[str, float]:
    capacity = facts.weights_per_example / (1 + facts.weights_per_example)
    return {
        "constant": 1.0,
        # Passes over data that the model is large enough to learn by heart.
        "memorising": math.log2(1 + facts.passes / 4) * capacity,
        # The same with no ceiling, for how little a short trial can say of such a run.
        "overtraining": math.log2(1 + facts.passes * min(facts.weights_per_example, 32) / 32),
        # It makes the loss blind to the weights' scale, so a short trial bears any rate.
        "batch_norm": float(facts.has_batch_norm),
    }
