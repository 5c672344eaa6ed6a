"""Which of a script's data is for validation, and whether its training step can score that."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from trainprobe.loop.batches import Sampler, as_data, identity_of, without_workers
from trainprobe.loop.variables import Variables

_SAMPLED_BATCHES = 200
_MOST_COLUMNS = 3
# By a loader's variable, the likeliest first.
_NAMES = (r"val(?!ue)|dev(?!ice)", r"test")


def choose(evaluated_on: Iterable[Any], train: Any, variables: Variables) -> Any:
    """Among what a loop evaluates on; or else among its loaders, since it may do so only late."""
    if isinstance(train, Sampler):
        others = (s for s in evaluated_on if isinstance(s, Sampler) and s is not train)
        return next((replace(other, length=_SAMPLED_BATCHES) for other in others), None)
    names = {
        value: name for name, value in variables.items() if issubclass(type(value), DataLoader)
    }

    def rank(loader: Any) -> int:
        name = names.get(loader, "").lower()
        fitting = (index for index, pattern in enumerate(_NAMES) if re.search(pattern, name))
        return len(_NAMES) + 1 if "train" in name else next(fitting, len(_NAMES))

    named = [loader for loader in names if rank(loader) < len(_NAMES)]
    for loaders in (evaluated_on, named) if train is not None else ():
        others = (one for one in loaders if identity_of(one) != identity_of(train))
        if held := [one for one in others if rank(one) <= len(_NAMES)]:
            return min(held, key=rank)
    return None


def can_score(train: Iterable[Any], val: Iterable[Any]) -> bool:
    """Validation batches may be made for a metric, and lack what the loss needs."""
    first = [next(iter(without_workers(as_data(data))), None) for data in (train, val)]
    return _is_alike(*first)


def _is_alike(trained: Any, held: Any) -> bool:
    if isinstance(trained, Tensor):
        return isinstance(held, Tensor) and held.dim() == trained.dim()
    if isinstance(trained, Mapping):
        return isinstance(held, Mapping) and all(
            key in held and _is_alike(part, held[key]) for key, part in trained.items()
        )
    if isinstance(trained, list | tuple) and isinstance(held, list | tuple):
        # A long list holds an item for each example, and batches may differ in size.
        is_as_long = len(held) == len(trained) or len(trained) > _MOST_COLUMNS
        return is_as_long and all(map(_is_alike, trained, held))
    return type(held) is type(trained)
