"""One learning rate over any number of optimizers and parameter groups."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trainprobe.errors import WorkloadError

if TYPE_CHECKING:
    from torch.optim import Optimizer

Group = dict[str, Any]


class Rates:
    """The rate is the highest group's. The other groups keep their ratio to it."""

    def __init__(self, optimizers: "list[Optimizer]") -> None:
        self.groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        peaks = [_peak(group) for group in self.groups]
        #: The workload's own rate.
        self.own = max(peaks)
        self.ratios = [peak / self.own if self.own else 1.0 for peak in peaks]

    def per_group(self, rate: float | Sequence[float]) -> list[float]:
        return list(rate) if isinstance(rate, Sequence) else [rate * r for r in self.ratios]

    def rebase(self, peaks: Sequence[float]) -> None:
        """Keep the ratios of these rates, one for each group, from now on."""
        self.ratios = [peak / max(peaks) for peak in peaks]

    def set(self, rate: float | Sequence[float]) -> None:
        for group, value in zip(self.groups, self.per_group(rate), strict=True):
            if hasattr(group["lr"], "fill_"):  # a compiled step holds on to this tensor
                group["lr"].fill_(value)
            else:
                group["lr"] = value

    def set_weight_decay(self, decay: float) -> None:
        """Groups keep their ratio here too, so those that are exempt from decay stay exempt."""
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
        """The first group's; or else its momentum, if it has that."""
        group = self.groups[0]
        momentum = [group["momentum"]] if "momentum" in group else []
        return [float(beta) for beta in group.get("betas", momentum)]

    def settings(self, keys: Sequence[str]) -> list[Group]:
        return [{key: group[key] for key in keys if key in group} for group in self.groups]

    def set_betas(self, betas: Sequence[float | None]) -> None:
        """`None` leaves one as it is."""
        wanted = {place: beta for place, beta in enumerate(betas) if beta is not None}
        for group in self.groups if wanted else ():
            if "betas" in group:
                group["betas"] = tuple(wanted.get(*each) for each in enumerate(group["betas"]))
            elif "momentum" in group:
                group["momentum"] = wanted.get(0, group["momentum"])


def _peak(group: Group) -> float:
    """An attached scheduler has changed `lr`, perhaps to 0, and noted the rate that was meant."""
    scheduled = group.get("max_lr", group["initial_lr"]) if "initial_lr" in group else None
    rate = group.get("lr") if scheduled is None else scheduled
    if rate is None:
        raise WorkloadError(
            "The optimizer has a parameter group with no `lr`, so there is no rate to probe. "
            "Give it one, and turn off any rate that the optimizer chooses itself."
        )
    return float(rate)
