"""Finding a script's validation data, and checking that its training step can score that."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from trainprobe.loop.batches import BatchFunction, as_data, identity_of, without_workers
from trainprobe.loop.variables import Variables

_SAMPLED_BATCHES = 200
_MAX_COLUMNS = 3
# Patterns for the name of a validation loader's variable, the likeliest first.
_NAMES = (r"val(?!ue)|dev(?!ice)", r"test")


def choose(evaluated_on: Iterable[Any], train: Any, variables: Variables) -> Any:
    """Return the validation source, or `None`.

    Sources that the loop has evaluated on come first. Failing those, a loader is chosen by its
    variable's name, since the loop may evaluate only after its end.
    """
    if isinstance(train, BatchFunction):
        others = (s for s in evaluated_on if isinstance(s, BatchFunction) and s is not train)
        return next((replace(other, length=_SAMPLED_BATCHES) for other in others), None)
    names = {
        value: name for name, value in variables.items() if issubclass(type(value), DataLoader)
    }

    def preference(loader: Any) -> int:
        name = names.get(loader, "").lower()
        fitting = (index for index, pattern in enumerate(_NAMES) if re.search(pattern, name))
        return len(_NAMES) + 1 if "train" in name else next(fitting, len(_NAMES))

    named = [loader for loader in names if preference(loader) < len(_NAMES)]
    for loaders in (evaluated_on, named) if train is not None else ():
        others = (one for one in loaders if identity_of(one) != identity_of(train))
        if held_out := [one for one in others if preference(one) <= len(_NAMES)]:
            return min(held_out, key=preference)
    return None


def can_score(train: Iterable[Any], val: Iterable[Any]) -> bool:
    """Return whether validation batches have the same structure as training batches.

    They may have been made for a metric, and lack what the loss needs.
    """
    first = [next(iter(without_workers(as_data(data))), None) for data in (train, val)]
    return _is_alike(*first)


def _is_alike(trained: Any, held_out: Any) -> bool:
    if isinstance(trained, Tensor):
        return isinstance(held_out, Tensor) and held_out.dim() == trained.dim()
    if isinstance(trained, Mapping):
        return isinstance(held_out, Mapping) and all(
            key in held_out and _is_alike(part, held_out[key]) for key, part in trained.items()
        )
    if isinstance(trained, list | tuple) and isinstance(held_out, list | tuple):
        # A long list holds an item for each example, and batches may differ in size.
        is_as_long = len(held_out) == len(trained) or len(trained) > _MAX_COLUMNS
        return is_as_long and all(map(_is_alike, trained, held_out))
    return type(held_out) is type(trained)
