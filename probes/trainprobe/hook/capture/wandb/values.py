"""Stand-ins for wandb's media classes, and the conversion of values that are logged to wandb."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import media
from .unsupported import Inert, unsupported, warn_once


class Image(media.Image):
    def __init__(
        self, data_or_path: Any, mode: object = None, caption: object = None, **more: Any
    ) -> None:
        if more.get("masks") or more.get("boxes"):
            warn_once("an image's masks and boxes are left out")
        super().__init__(data_or_path, caption)


class Audio(media.Audio):
    def __init__(
        self, data_or_path: Any, sample_rate: int | None = None, caption: object = None
    ) -> None:
        super().__init__(data_or_path, sample_rate, caption)


class Histogram(media.Histogram):
    def __init__(self, sequence: Any = None, np_histogram: Any = None, num_bins: int = 64) -> None:
        counts, edges = np_histogram or (None, None)
        super().__init__(sequence, num_bins, counts=counts, edges=edges)


class Html(media.Text):
    def __init__(self, data: Any, *_: object, **__: object) -> None:
        if isinstance(data, Path) or (isinstance(data, str) and data.endswith(".html")):
            data = Path(data).read_text(errors="replace")
        super().__init__(data.read() if hasattr(data, "read") else data)


def Plotly(val: Any) -> Any:  # a class in wandb
    return val


class Table:
    """wandb's table, which can gain rows and columns until it is logged."""

    def __init__(
        self,
        columns: Any = None,
        data: Any = None,
        rows: Any = None,
        dataframe: Any = None,
        **_: Any,
    ) -> None:
        given: Any = next((each for each in (dataframe, data, rows) if each is not None), [])
        if hasattr(given, "itertuples"):
            columns, given = given.columns, given.itertuples(index=False)
        self.columns = ["Input", "Output", "Expected"] if columns is None else list(columns)
        self.data = [list(row) for row in given]

    def add_data(self, *data: Any) -> None:
        self.data.append(list(data))

    def add_column(self, name: object, data: Any, optional: bool = False) -> None:
        self.columns.append(name)
        self.data = [
            [*row, cell] for row, cell in zip(self.data or [[]] * len(data), data, strict=True)
        ]

    def iterrows(self) -> Iterator[tuple[int, list[Any]]]:
        return enumerate(self.data)

    def __getattr__(self, name: str) -> Any:
        return unsupported("wandb.Table", name)


def snapshot(data: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Copy values as numbers, tensors, text or lists of media. Join nested names with dots."""
    values = {}
    for key, value in data.items():
        name = f"{prefix}{key}"
        if type(value) in (float, int, str):
            values[name] = value
        elif isinstance(value, Mapping):
            values |= snapshot(value, f"{name}.")
        elif value is not None and not isinstance(value, Inert):
            try:
                values[name] = _copy(value)
            except Exception as error:  # the value's own code may raise anything
                warn_once(f"`{name}` is left out: {error}")
    return values


def _copy(value: Any) -> Any:
    if hasattr(type(value), "detach") and value.numel() == 1:
        return value.detach().clone()
    items = value if isinstance(value, list | tuple) else [value]
    if found := media.as_media([_convert_media(each) for each in items]):
        return found
    if items is value:
        return [media.Text(json.dumps(value, default=str))]
    if math.prod(getattr(value, "shape", ())) > 1:
        return [media.Histogram(value)]
    if not hasattr(value, "__float__"):
        raise TypeError(f"a {type(value).__name__} is not supported")
    return float(value.item() if hasattr(value, "item") else value)


def _convert_media(value: Any) -> Any:
    """Convert a stand-in table or a media object of the real wandb. Other values pass unchanged."""
    kinds = {kind.__name__ for kind in type(value).__mro__ if kind.__module__.startswith("wandb.")}
    if isinstance(value, Table) or "Table" in kinds:
        return media.Table(
            [[_convert_media(cell) for cell in row] for row in value.data], value.columns
        )
    if "CustomChart" in kinds:
        return _convert_media(value.table)
    if "Histogram" in kinds:
        return media.Histogram(counts=value.histogram, edges=value.bins)
    if "Image" in kinds or ("Video" in kinds and value._path.endswith(".gif")):
        return media.Image(value._path, value._caption)
    if "Audio" in kinds:
        return media.Audio(value._path, caption=value._caption)
    if "Html" in kinds:
        return media.Text(value.html)
    if "Plotly" in kinds:
        return media.MediaItem(Path(value._path).read_bytes(), ".plotly.json")
    return value
