"""Record what a script logs to the `SummaryWriter` of torch or tensorboardX."""

import os
from typing import Any

from . import recording
from .summaries import media_of
from .tapping import tap

# Writers in folders with these names usually share their tags, so the name becomes a prefix.
_SPLITS = {"train", "training", "val", "valid", "validation", "eval", "test"}


def install(module: str) -> None:
    tap(f"{module}:FileWriter.add_event", _add_event)
    # These two write to subfolders, which must not count as separate writers.
    tap(f"{module}:SummaryWriter.add_scalars", _add_scalars)
    tap(f"{module}:SummaryWriter.add_hparams", _add_hparams)


def _add_event(writer: Any, event: Any, *_: Any, **__: Any) -> None:
    values: dict[str, Any] = {}
    for value in event.summary.value:
        kind = value.metadata.plugin_data.plugin_name or value.WhichOneof("value")
        if value.HasField("simple_value"):
            values[value.tag] = value.simple_value
        elif kind == "scalars":
            values[value.tag] = [*value.tensor.float_val, *value.tensor.double_val][0]
        elif media := media_of(kind, value):
            values[value.tag.removesuffix("/text_summary")] = media
    if values:
        _log(writer, values, event.step)


def _add_scalars(
    writer: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, walltime: Any = None
) -> None:
    values = {f"{main_tag}/{tag}": _number(value) for tag, value in tag_scalar_dict.items()}
    _log(writer._get_file_writer(), values, global_step)


def _add_hparams(writer: Any, hparam_dict: Any, metric_dict: Any, *_: Any, **more: Any) -> None:
    recording.source("hparams").configure(hparam_dict)
    values = {tag: _number(value) for tag, value in metric_dict.items()}
    recording.source("hparams").log(values, int(more.get("global_step") or 0))


def _log(writer: Any, values: dict[str, Any], step: Any) -> None:
    folder = os.path.abspath(writer.get_logdir())
    if (split := os.path.basename(folder)) in _SPLITS:
        values = {f"{split}/{tag.removeprefix(f'{split}/')}": each for tag, each in values.items()}
    recording.source("tensorboard", folder).log(values, 0 if step is None else int(step))


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)
