"""What can be logged besides numbers.

Each class copies its data, since training may change it. `encode` does the slow work later, in
another thread. Only that waits for a tensor's device.
"""

import base64
import copy
import io
import json
import math
import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import encoding
from .outbox import IMAGE_SUFFIXES

MOST_BINS, MOST_ROWS = 512, 100_000
_AUDIO_SUFFIXES = (".wav", ".mp3", ".ogg", ".flac")


class Media:
    """A file's content. Its suffix tells the dashboard how to show it."""

    def __init__(self, data: Any, suffix: str, caption: object = None) -> None:
        self._data, self.suffix = data, suffix
        self.caption = "" if caption is None else str(caption)

    @property
    def size(self) -> int:
        """Roughly, the bytes that it holds until it is encoded."""
        if hasattr(self._data, "nbytes"):
            return int(self._data.nbytes)
        if hasattr(self._data, "getbands"):
            return int(self._data.width * self._data.height * 4)
        return len(self._data) * (1 if isinstance(self._data, bytes) else 32)

    def encode(self) -> bytes:
        return bytes(self._data)


class Image(Media):
    """A tensor, an array, a PIL image, a Matplotlib figure or the path of an image.

    Channels come first or last, and a batch becomes a grid. Whole numbers go from 0 to 255, and
    others from 0 or -1 to 1. Any other range is stretched from its minimum to its maximum.
    """

    def __init__(self, data: Any, caption: object = None) -> None:
        suffix, self._layout = ".png", ""
        if isinstance(data, Image):
            suffix, self._layout, data = data.suffix, data._layout, data._data
        elif isinstance(data, str | os.PathLike):
            data, suffix = _read(data, IMAGE_SUFFIXES)
        elif figure := _matplotlib_figure(data):
            data = _drawn(figure)
        elif hasattr(data, "getbands"):
            data = data.copy()
        else:
            data = _copy_array(data)
            shape, is_tensor = tuple(data.shape), hasattr(data, "detach")
            self._layout = encoding.image_layout(shape, is_tensor=is_tensor)
        super().__init__(data, suffix, caption)

    def encode(self) -> bytes:
        if self._layout:
            return encoding.png(self._data, self._layout)
        if isinstance(image := self._data, bytes):
            return image
        if image.mode in ("F", "I"):
            return encoding.png(image, "HW")
        if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
            image = image.convert("RGB")
        image.save(content := io.BytesIO(), "PNG", compress_level=1)
        return content.getvalue()


class Audio(Media):
    """Samples from -1 to 1, or of 16 bits, in one or more channels; or the path of a recording."""

    def __init__(self, data: Any, sample_rate: int | None = None, caption: object = None) -> None:
        suffix, self._sample_rate = ".wav", int(sample_rate or 0)
        if isinstance(data, str | os.PathLike):
            data, suffix = _read(data, _AUDIO_SUFFIXES)
        elif self._sample_rate <= 0:
            raise ValueError("samples need their rate, as in Audio(samples, sample_rate=16_000)")
        elif (data := _copy_array(data)).ndim not in (1, 2):
            raise ValueError(f"audio has samples and channels, and this has the shape {data.shape}")
        super().__init__(data, suffix, caption)

    def encode(self) -> bytes:
        is_file = isinstance(self._data, bytes)
        return self._data if is_file else encoding.wav(self._data, self._sample_rate)


class Text(Media):
    """It is shown as it is, and never as HTML or Markdown."""

    def __init__(self, text: object, caption: object = None) -> None:
        super().__init__(str(text).encode(errors="backslashreplace"), ".txt", caption)


class Table(Media):
    """A data frame, a mapping of columns, or rows: mappings, lists, an array or a tensor.

    A cell holds a number, text or an `Image`. Anything else is shown as text.
    """

    def __init__(
        self, rows: Any, columns: Iterable[object] | None = None, caption: object = None
    ) -> None:
        self._columns = None if columns is None else list(columns)
        if _is_frame(rows):
            rows = rows.copy() if hasattr(rows, "iloc") else rows.clone()
        elif hasattr(rows, "shape"):
            rows = _copy(rows)
        elif isinstance(rows, Mapping):
            self._columns = list(rows)
            rows = list(zip(*(_copy(column) for column in rows.values()), strict=True))
        else:
            rows = [copy.copy(row) for row in rows]
        if len(rows) > MOST_ROWS:
            note = f"The first {MOST_ROWS:,} of {len(rows):,} rows."
            rows, caption = rows[:MOST_ROWS], f"{caption} {note}" if caption else note
        super().__init__(rows, ".table.json", caption)

    def encode(self) -> bytes:
        rows, columns = self._data, self._columns
        if _is_frame(rows):
            columns = columns or list(rows.columns)
            rows = rows.itertuples(index=False) if hasattr(rows, "iloc") else rows.rows()
        elif hasattr(rows, "shape"):
            rows = encoding.as_array(rows).tolist()
        elif rows and all(isinstance(row, Mapping) for row in rows):
            columns = columns or list({name: None for row in rows for name in row})
            rows = [[row.get(name) for name in columns] for row in rows]
        cells = [[_cell(each) for each in _as_row(row)] for row in rows]
        names = [str(name) for name in columns or ()]
        names += map(str, range(len(names), max(map(len, cells), default=0)))
        return json.dumps({"columns": names, "rows": cells}).encode()


class Histogram(Media):
    """Values, to be counted in `bins` equal bins; or `counts`, with `edges`, which has one more.

    NaN and infinite values are left out.
    """

    def __init__(
        self,
        values: Any = None,
        bins: int = 64,
        *,
        counts: Sequence[float] | None = None,
        edges: Sequence[float] | None = None,
    ) -> None:
        if values is None and (counts is None or edges is None or len(edges) != len(counts) + 1):
            raise ValueError("a histogram takes values, or `counts` and one more of `edges`")
        if not 1 <= bins <= MOST_BINS:
            raise ValueError(f"a histogram has from 1 to {MOST_BINS} bins, and not {bins}")
        self._bins, self._edges = bins, _copy(edges) if values is None else None
        super().__init__(_copy(counts if values is None else values), "")

    def binned(self) -> tuple[list[float], list[float]]:
        """The counts and the edges. Too many bins are joined with their neighbours."""
        if self._edges is None:
            return encoding.bins(self._data, self._bins)
        counts, edges = [*map(float, self._data)], [*map(float, self._edges)]
        is_usable = all(map(math.isfinite, counts + edges)) and min(counts, default=-1) >= 0
        if not is_usable or edges != sorted(edges):
            raise ValueError("its counts must be finite and not negative, and its edges must rise")
        width = math.ceil(len(counts) / MOST_BINS)
        joined = [sum(counts[at : at + width]) for at in range(0, len(counts), width)]
        return joined, [*edges[:-1:width], edges[-1]]


class _PlotlyFigure(Media):
    def __init__(self, figure: Any) -> None:
        # As bytes, it has a size to count against the limit on what may wait.
        super().__init__(pickle.dumps(figure.to_plotly_json()), ".plotly.json")

    def encode(self) -> bytes:
        from plotly.io.json import to_json_plotly

        return str(to_json_plotly(pickle.loads(self._data))).encode()


def as_media(value: Any) -> list[Media]:
    """What a logged value stands for. It is empty for a value that is no media."""
    if isinstance(value, Media):
        return [value]
    if isinstance(value, list | tuple):
        found = as_media(value[0]) if value else []
        return found and found + [media for each in value[1:] for media in as_media(each)]
    if hasattr(value, "to_plotly_json") and hasattr(value, "to_json"):
        return [_PlotlyFigure(value)]
    if hasattr(value, "getbands") or _matplotlib_figure(value):
        return [Image(value)]
    return [Table(value)] if _is_frame(value) else []


def _copy(data: Any) -> Any:
    """A tensor is copied on its device."""
    if hasattr(data, "detach"):
        return data.detach().clone()
    return data.copy() if hasattr(data, "shape") and hasattr(data, "copy") else list(data)


def _copy_array(data: Any) -> Any:
    return _copy(data if hasattr(data, "detach") else encoding.as_array(data))


def _read(path: str | os.PathLike[str], suffixes: Sequence[str]) -> tuple[bytes, str]:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise ValueError(f"{path} should end with one of {', '.join(suffixes)}")
    return Path(path).read_bytes(), suffix


def _matplotlib_figure(value: Any) -> Any:
    """A figure or pyplot itself; or the figure that holds these axes."""
    figure = value if hasattr(value, "savefig") else getattr(value, "figure", None)
    return figure if hasattr(figure, "savefig") else None


def _drawn(figure: Any) -> Any:
    """As a PIL image. Matplotlib is not thread-safe, so only compression is left for later."""
    import PIL.Image

    figure.savefig(uncompressed := io.BytesIO(), format="tiff")
    return PIL.Image.open(uncompressed).copy()


def _is_frame(value: Any) -> bool:
    """Of pandas or Polars."""
    return hasattr(value, "columns") and hasattr(value, "dtypes")


def _as_row(row: Any) -> Iterable[Any]:
    return row if isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 else [row]


def _cell(value: Any) -> Any:
    if isinstance(value, Image):
        kind = value.suffix[1:].replace("jpg", "jpeg")
        return {"image": f"data:image/{kind};base64,{base64.b64encode(value.encode()).decode()}"}
    if hasattr(value, "tolist"):
        value = value.tolist()
    is_exact = isinstance(value, int | float) and (abs(value) < 2**53 or isinstance(value, float))
    return value if value is None or (is_exact and math.isfinite(value)) else str(value)
