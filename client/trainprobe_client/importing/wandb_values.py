"""Decode the values in W&B's records, and load the media that they refer to."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainprobe.hook.capture.media import Histogram, MediaItem, Table, Text

#: The types whose files are imported unchanged, with the suffix to use. `None` keeps the file's.
_SUFFIXES = {
    "image-file": None,
    "audio-file": None,
    "plotly-file": ".plotly.json",
    "html-file": ".txt",
}
#: Each of these types has a list of files under its own name.
_LIST_TYPES = ("audio", "html", "videos")


def apply_items(settings: dict[str, Any], items: Iterable[Any]) -> dict[str, Any]:
    """Apply the items of a config, summary or history record to `settings`, and return it."""
    for item in items:
        *outer, last = item.nested_key or [item.key]
        parent = settings
        for key in outer:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        try:
            parent[last] = json.loads(item.value_json)
        except ValueError:
            parent[last] = None
    return settings


def flattened(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a row into floats, texts and descriptions of media, without W&B's own keys.

    >>> flattened({"_step": 1, "val": {"acc": "NaN", "sizes": [1, 2]}})
    {'val.acc': nan, 'val.sizes': '[1, 2]'}
    """
    values: dict[str, Any] = {}
    for name, value in row.items():
        if (key := prefix + name).startswith("_") or value is None:
            continue
        if isinstance(value, dict) and "_type" not in value:
            values |= flattened(value, f"{key}.")
        elif isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity"):
            values[key] = float(value)
        else:
            values[key] = json.dumps(value) if isinstance(value, list) else value
    return values


def media_of(value: str | dict[str, Any], folder: Path) -> list[MediaItem]:
    """Load a value's media from the run's `files` folder. An unsupported type gives none."""
    if isinstance(value, str):
        return [Text(value)]
    kind = value["_type"]
    if kind in _LIST_TYPES:
        return [media for each in value[kind] for media in media_of(each, folder)]
    if kind == "histogram":
        if packed := value.get("packedBins"):
            value["bins"] = [packed["min"] + n * packed["size"] for n in range(packed["count"] + 1)]
        return [Histogram(counts=value["values"], edges=value["bins"])]
    if kind == "table-file":
        table = json.loads(_read(folder, value["path"]))
        return [Table(table["data"], table["columns"])]
    if kind == "images/separated":
        captions = dict(enumerate(value.get("captions") or ()))
        return [
            _load_file(folder, name, captions.get(n)) for n, name in enumerate(value["filenames"])
        ]
    if kind in _SUFFIXES or (kind == "video-file" and value["path"].endswith(".gif")):
        return [_load_file(folder, value["path"], value.get("caption"), _SUFFIXES.get(kind))]
    return []


def _load_file(folder: Path, name: str, caption: object, suffix: str | None = None) -> MediaItem:
    return MediaItem(_read(folder, name), suffix or Path(name).suffix.lower(), caption)


def _read(folder: Path, name: str) -> bytes:
    file = (folder / name.replace("\\", "/")).resolve()
    file.relative_to(folder.resolve())  # raises if the path leads outside the folder
    return file.read_bytes()
