"""The values in W&B's records, and the media that they stand for."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainprobe.hook.capture.media import Histogram, Media, Table, Text

#: By type, the suffix of a file that is shown as it is. `None` keeps the file's own.
_SUFFIXES = {
    "image-file": None,
    "audio-file": None,
    "plotly-file": ".plotly.json",
    "html-file": ".txt",
}
#: Each of these types has a list of files under its own name.
_LISTS = ("audio", "html", "videos")


def update(settings: dict[str, Any], items: Iterable[Any]) -> dict[str, Any]:
    """Sets the items of a config, a summary or a row of the history."""
    for item in items:
        *outer, last = item.nested_key or [item.key]
        place = settings
        for key in outer:
            if not isinstance(place.get(key), dict):
                place[key] = {}
            place = place[key]
        try:
            place[last] = json.loads(item.value_json)
        except ValueError:
            place[last] = None
    return settings


def flattened(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Floats, texts and descriptions of media, without W&B's own keys.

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


def media_of(about: str | dict[str, Any], folder: Path) -> list[Media]:
    """Empty for a kind that cannot be shown. `folder` is the run's `files`."""
    if isinstance(about, str):
        return [Text(about)]
    kind = about["_type"]
    if kind in _LISTS:
        return [media for each in about[kind] for media in media_of(each, folder)]
    if kind == "histogram":
        if packed := about.get("packedBins"):
            about["bins"] = [packed["min"] + n * packed["size"] for n in range(packed["count"] + 1)]
        return [Histogram(counts=about["values"], edges=about["bins"])]
    if kind == "table-file":
        table = json.loads(_read(folder, about["path"]))
        return [Table(table["data"], table["columns"])]
    if kind == "images/separated":
        captions = dict(enumerate(about.get("captions") or ()))
        return [_file(folder, name, captions.get(n)) for n, name in enumerate(about["filenames"])]
    if kind in _SUFFIXES or (kind == "video-file" and about["path"].endswith(".gif")):
        return [_file(folder, about["path"], about.get("caption"), _SUFFIXES.get(kind))]
    return []


def _file(folder: Path, name: str, caption: object, suffix: str | None = None) -> Media:
    return Media(_read(folder, name), suffix or Path(name).suffix.lower(), caption)


def _read(folder: Path, name: str) -> bytes:
    file = (folder / name.replace("\\", "/")).resolve()
    file.relative_to(folder.resolve())  # raises for one that leads elsewhere
    return file.read_bytes()
