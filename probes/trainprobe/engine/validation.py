"""Checking, before any training, that a workload can be trained as it is described."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset, IterableDataset

from trainprobe.engine.optimizers import is_optimizer, without_framework
from trainprobe.engine.schedules import SHAPES
from trainprobe.errors import WorkloadError, suggest
from trainprobe.workloads.workload import Workload

PRECISIONS = ("fp32", "bf16", "fp16")
# By name, because importing these classes needs a torch built with distributed support.
_WRAPPERS = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule"}


def optimizers_of(workload: Workload) -> list[Optimizer]:
    given: Any = workload.optimizer
    return list(map(without_framework, given if isinstance(given, list | tuple) else [given]))


def validate(workload: Workload) -> None:
    _check_model(workload)
    _check_data("train", workload.train)
    if workload.val is not None:
        _check_data("val", workload.val)
    _check_functions(workload)
    _check_settings(workload)


def _wrong(key: str, value: object, wanted: str) -> WorkloadError:
    plain = isinstance(value, str | numbers.Number | type)
    shown = repr(value) if plain else f"a {type(value).__name__}"
    return WorkloadError(f"The workload's `{key}` is {shown}, but it must be {wanted}.")


def _check_model(workload: Workload) -> None:
    if not isinstance(workload.model, nn.Module):
        raise _wrong("model", workload.model, "an instance of torch.nn.Module")
    classes = {kind.__name__ for m in workload.model.modules() for kind in type(m).__mro__}
    if (wrappers := classes & _WRAPPERS) and not workload.hooks.is_script:
        raise WorkloadError(
            f"The model is wrapped in {min(wrappers)}, but a factory runs in one process. Pass the "
            "plain model, and set `accumulation` to the world size to keep the global batch. Or "
            "probe the command itself: `trainprobe run -- torchrun ...`."
        )
    optimizers = optimizers_of(workload)
    if not optimizers or not all(map(is_optimizer, optimizers)):
        raise _wrong("optimizer", workload.optimizer, "a torch.optim.Optimizer, or a list of them")
    trained = {id(p) for o in optimizers for group in o.param_groups for p in group["params"]}
    if trained.isdisjoint(map(id, workload.model.parameters())):
        raise WorkloadError(
            "The optimizer holds none of the model's parameters. Build it from this model's "
            "`parameters()`, after any copy of the model is made."
        )


def _check_data(key: str, data: object) -> None:
    if isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        raise _wrong(key, data, "an iterable of batches: wrap the data set in a DataLoader")
    if isinstance(data, list | tuple) and data and isinstance(data[0], DataLoader):
        raise _wrong(key, data, "an iterable of batches, not of loaders: zip or chain them")
    if not isinstance(data, Iterable) or isinstance(data, str | Mapping | Tensor):
        raise _wrong(key, data, "an iterable of batches, such as a DataLoader or a list")


def _check_functions(workload: Workload) -> None:
    for key in ("loss", "step", "update", "count", "score"):
        function = getattr(workload, key)
        if isinstance(function, type):
            raise _wrong(key, function, f"a function or an instance: write {function.__name__}()")
        if function is not None and not callable(function):
            raise _wrong(key, function, "a function")
    if workload.loss is not None and workload.step is not None:
        raise WorkloadError("The workload has both `loss` and `step`. Keep one of them.")
    if workload.update is not None:
        for key, default in {"accumulation": 1, "clip": None, "precision": "fp32"}.items():
            if getattr(workload, key) != default:
                raise WorkloadError(
                    f"`{key}` cannot apply to a workload with its own `update`. "
                    "Do that inside `update`, and leave the key out."
                )


def _check_settings(workload: Workload) -> None:
    for key in ("steps", "accumulation"):
        value = getattr(workload, key)
        if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= 1):
            raise _wrong(key, value, "a whole number, 1 or more")
    clip = workload.clip
    if clip is not None and not (isinstance(clip, int | float) and clip > 0):
        raise _wrong("clip", clip, "a gradient norm above 0, or None")
    if workload.precision not in PRECISIONS:
        raise _wrong("precision", workload.precision, f"one of {', '.join(PRECISIONS)}")
    schedule = workload.schedule
    if isinstance(schedule, str) and schedule not in SHAPES:
        raise WorkloadError(f"No schedule is named `{schedule}`. {suggest(schedule, SHAPES)}")
    if not isinstance(schedule, str) and not callable(schedule):
        raise _wrong("schedule", schedule, "a name, or a function (optimizer, steps) -> scheduler")
