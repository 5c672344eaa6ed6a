"""How much curvature an optimizer tolerates, on a quadratic with its second moment fixed."""

from torch import Tensor, optim

from trainprobe.engine.trainer import Trainer
from trainprobe.learning_rates import Group
from trainprobe.measure.second_moment import SecondMoments


def threshold(optimizer: optim.Optimizer, group: Group) -> float | None:
    """Return the learning rate times sharpness at which steps begin to grow, if that is known."""
    if isinstance(optimizer, optim.SGD | optim.RMSprop | optim.Adagrad):
        momentum, nesterov = float(group.get("momentum", 0)), group.get("nesterov", False)
        share = 1 - group.get("dampening", 0) if momentum else 1
    elif "Adam" in type(optimizer).__name__ and "betas" in group:
        momentum, nesterov = float(group["betas"][0]), isinstance(optimizer, optim.NAdam)
        share = 1 - momentum
    else:
        return None
    return 2 * (1 + momentum) / (share * (1 + 2 * momentum * nesterov)) if share else None


def has_second_moments(trainer: Trainer) -> bool:
    return any(map(SecondMoments(trainer.optimizers).of, trainer.parameters))


def lowest_threshold(trainer: Trainer) -> float | None:
    optimizers = trainer.optimizers
    found = [threshold(each, group) for each in optimizers for group in each.param_groups]
    return None if None in found else min(filter(None, found))


def step_scales(trainer: Trainer, weights: list[Tensor]) -> list[Tensor | float]:
    """Return what multiplies each gradient at a learning rate of 1.

    That is its group's ratio to the highest learning rate, divided by any second moment.
    """
    groups = zip(trainer.rates.groups, trainer.rates.ratios, strict=True)
    ratios = {p: ratio for group, ratio in groups for p in group["params"]}
    moments = SecondMoments(trainer.optimizers)
    scales: list[Tensor | float] = []
    for weight in weights:
        if moment := moments.of(weight):
            # A weight that never had a gradient would count as 1 / epsilon, and swamp the rest.
            scale = ratios[weight] / (moment.root + moment.epsilon)
            scales.append(scale.where(moment.root > 0, 0))
        else:
            scales.append(ratios[weight])
    return scales
