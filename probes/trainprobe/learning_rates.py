"""Read and set one learning rate across any number of optimizers and parameter groups."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trainprobe.errors import WorkloadError

if TYPE_CHECKING:
    from torch.optim import Optimizer

Group = dict[str, Any]


class LearningRates:
    """The optimizers' parameter groups, treated as having one learning rate.

    That is the highest group's. The other groups keep their ratio to it.
    """

    def __init__(self, optimizers: "list[Optimizer]") -> None:
        self.groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        peaks = [_peak_lr(group) for group in self.groups]
        #: The peak learning rate that the user set.
        self.baseline = max(peaks)
        self.ratios = [peak / self.baseline if self.baseline else 1.0 for peak in peaks]

    def per_group(self, lr: float | Sequence[float]) -> list[float]:
        return list(lr) if isinstance(lr, Sequence) else [lr * r for r in self.ratios]

    def rebase(self, peaks: Sequence[float]) -> None:
        """From now on, keep the ratios of these learning rates, one for each group."""
        self.ratios = [peak / max(peaks) for peak in peaks]

    def set(self, lr: float | Sequence[float]) -> None:
        for group, value in zip(self.groups, self.per_group(lr), strict=True):
            if hasattr(group["lr"], "fill_"):  # a compiled step keeps a reference to this tensor
                group["lr"].fill_(value)
            else:
                group["lr"] = value

    def set_weight_decay(self, decay: float) -> None:
        """Set the highest weight decay. Groups keep their ratios, so exempt ones stay exempt."""
        if (highest := self.weight_decay) is None:
            raise WorkloadError("The optimizer has no weight decay to set. Leave the option out.")
        for group in (group for group in self.groups if "weight_decay" in group):
            group["weight_decay"] = decay * (group["weight_decay"] / highest if highest else 1)

    @property
    def weight_decay(self) -> float | None:
        decays = [float(group["weight_decay"]) for group in self.groups if "weight_decay" in group]
        return max(decays, default=None)

    @property
    def betas(self) -> list[float]:
        """The first group's betas, or its momentum if it has no betas."""
        group = self.groups[0]
        momentum = [group["momentum"]] if "momentum" in group else []
        return [float(beta) for beta in group.get("betas", momentum)]

    def settings(self, keys: Sequence[str]) -> list[Group]:
        return [{key: group[key] for key in keys if key in group} for group in self.groups]

    def set_betas(self, betas: Sequence[float | None]) -> None:
        """Set the betas, or the momentum, of every group. `None` leaves a value unchanged."""
        wanted = {index: beta for index, beta in enumerate(betas) if beta is not None}
        for group in self.groups if wanted else ():
            if "betas" in group:
                group["betas"] = tuple(wanted.get(*each) for each in enumerate(group["betas"]))
            elif "momentum" in group:
                group["momentum"] = wanted.get(0, group["momentum"])


def _peak_lr(group: Group) -> float:
    """Return a group's peak learning rate.

    An attached scheduler has overwritten `lr`, perhaps with 0, and saved the user's value.
    """
    scheduled = group.get("max_lr", group["initial_lr"]) if "initial_lr" in group else None
    lr = group.get("lr") if scheduled is None else scheduled
    if lr is None:
        raise WorkloadError(
            "The optimizer has a parameter group with no `lr`, so there is no learning rate to "
            "probe. Give the group one, and turn off any automatic learning rate in the optimizer."
        )
    return float(lr)
