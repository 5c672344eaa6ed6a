"""Accumulating running statistics, each over its scope."""

from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trainprobe.errors import OptionError, suggest
from trainprobe.hook.tensors import dense, local, precise_dtype
from trainprobe.learning_rates import Group
from trainprobe.stats.reductions import Quantity, Statistic, check_decay


@dataclass
class _Pool:
    """One step's running total for a statistic that spans several layers."""

    group: Group
    total: Tensor
    elements: int = 0


def check_statistics(stats: Mapping[str, Statistic]) -> dict[str, Statistic]:
    if not isinstance(stats, Mapping) or not all(
        isinstance(name, str) and isinstance(statistic, Statistic)
        for name, statistic in stats.items()
    ):
        raise OptionError(
            f'`stats` cannot be {stats!r}. Map names to statistics, as in {{"mean": Average()}}.'
        )
    return dict(stats)


class Accumulators:
    """Updates and reads the statistics in `state`, which is laid out like an optimizer's.

    `state` holds raw values, before any bias correction. A group's statistics are stored under its
    first parameter, and global ones under the very first. So whatever saves, moves or restores an
    optimizer's state takes them along.
    """

    def __init__(
        self,
        stats: Mapping[str, Statistic],
        groups: list[Group],
        state: MutableMapping[Tensor, dict[str, Any]],
    ) -> None:
        self._stats, self._state = stats, state
        self._groups: dict[Tensor, Group] = {p: group for group in groups for p in group["params"]}
        self._pools: dict[tuple[str, Tensor], _Pool] = {}

    def wants(self, quantity: Quantity) -> bool:
        return any(statistic.quantity == quantity for statistic in self._stats.values())

    def observe(self, quantity: Quantity, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Add (parameter, value) pairs. Group and global statistics change only in `settle`."""
        wanted = {name: s for name, s in self._stats.items() if s.quantity == quantity}
        for parameter, tensor in pairs if wanted else ():
            if not local(tensor).numel():
                continue
            values, group = dense(tensor), self._groups[parameter]
            for name, statistic in wanted.items():
                measured = statistic.measure(values)
                if statistic.scope in ("global", "group"):
                    self._pool(name, parameter, measured)
                else:
                    self._fold(name, parameter, group, _narrow(measured, statistic))

    def settle(self) -> None:
        """Update the group and global statistics with everything observed since the last call."""
        for (name, owner), pool in self._pools.items():
            self._fold(name, owner, pool.group, pool.total / pool.elements)
        self._pools.clear()

    def read(self, name: str, parameter: Tensor | None = None) -> Tensor:
        """Return the value for a parameter, in a shape that broadcasts against it."""
        if name not in self._stats:
            raise OptionError(f"There is no statistic `{name}`. {suggest(name, self._stats)}")
        statistic = self._stats[name]
        if parameter is None and statistic.scope == "global":
            parameter = next(iter(self._groups))
        if parameter is None or parameter not in self._groups:
            raise OptionError(
                f"`{name}` has the scope {statistic.scope!r}. Say which of the optimizer's "
                "parameters to read it for."
            )
        entry = self._state.get(self._owner(name, parameter), {})
        if name not in entry:
            return _start(statistic, local(parameter))
        raw: Tensor = entry[name].to(parameter.device)
        left_of_start, weight = entry[f"{name}/weights"]
        if statistic.debias and weight:
            return raw.sub(statistic.start * left_of_start).div_(weight)
        return raw

    def _owner(self, name: str, parameter: Tensor) -> Tensor:
        scope = self._stats[name].scope
        if scope == "global":
            return next(iter(self._groups))
        members: list[Tensor] = self._groups[parameter]["params"]
        return members[0] if scope == "group" else parameter

    def _pool(self, name: str, parameter: Tensor, measured: Tensor) -> None:
        owner = self._owner(name, parameter)
        total = measured.sum().to(owner.device)
        if pool := self._pools.get((name, owner)):
            pool.total = pool.total + total
        else:
            pool = self._pools[name, owner] = _Pool(self._groups[owner], total)
        pool.elements += measured.numel()

    def _fold(self, name: str, owner: Tensor, group: Group, measured: Tensor) -> None:
        statistic, entry = self._stats[name], self._state.setdefault(owner, {})
        decay = _decay(statistic, group)
        raw = entry[name] if name in entry else torch.full_like(measured, statistic.start)
        folded = statistic.fold(raw.to(measured.device), measured, decay)
        # A subclass may return its argument, which may be the live gradient.
        entry[name] = folded.clone() if folded is measured else folded
        left_of_start, weight = entry.get(f"{name}/weights", (1.0, 0.0))
        added = 1 - decay if statistic.dampen else 1
        entry[f"{name}/weights"] = (left_of_start * decay, weight * decay + added)


def _narrow(measured: Tensor, statistic: Statistic) -> Tensor:
    """Average over the statistic's scope, within one layer."""
    measured = measured.to(precise_dtype(measured))
    if statistic.scope == "layer":
        return measured.mean()
    if statistic.scope == "channel" and measured.dim() > 1:
        return measured.mean(tuple(range(1, measured.dim())), keepdim=True)
    return measured


def _start(statistic: Statistic, parameter: Tensor) -> Tensor:
    channels = (*parameter.shape[:1], *[1] * (parameter.dim() - 1))
    shape = {"weight": tuple(parameter.shape), "channel": channels}.get(statistic.scope, ())
    return parameter.new_full(shape, statistic.start, dtype=precise_dtype(parameter))


def _decay(statistic: Statistic, group: Group) -> float:
    if not isinstance(statistic.decay, str):
        return statistic.decay
    if statistic.decay not in group:
        raise OptionError(
            f"`decay` names the setting {statistic.decay!r}, which a parameter group lacks. "
            f"Give the optimizer {statistic.decay}=..., or give `decay` as a number."
        )
    return check_decay(group[statistic.decay])
