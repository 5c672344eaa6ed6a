"""Images, audio, text, tables and histograms, for `run.log`.

Each class copies its data, since training may change the original. The slow work is left to
`encode`, which runs in another thread and is the only step that waits for the GPU.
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

MAX_BINS, MAX_ROWS = 512, 100_000
_AUDIO_SUFFIXES = (".wav", ".mp3", ".ogg", ".flac")


class MediaItem:
    """The content of one logged file. Its suffix determines how the dashboard shows it."""

    def __init__(self, data: Any, suffix: str, caption: object = None) -> None:
        self._data, self.suffix = data, suffix
        self.caption = "" if caption is None else str(caption)

    @property
    def size(self) -> int:
        """The approximate number of bytes that it holds in memory before it is encoded."""
        if hasattr(self._data, "nbytes"):
            return int(self._data.nbytes)
        if hasattr(self._data, "getbands"):
            return int(self._data.width * self._data.height * 4)
        return len(self._data) * (1 if isinstance(self._data, bytes) else 32)

    def encode(self) -> bytes:
        """Return the content of the file to store."""
        return bytes(self._data)


class Image(MediaItem):
    """An image to log.

    Integer pixels range from 0 to 255, and floats from 0 to 1, or from -1 to 1 if any is negative.
    Any other range is stretched from its minimum to its maximum.

    Args:
        data: A tensor or an array with its channels first or last, a batch of those (shown as a
            grid), a PIL image, a Matplotlib figure, or the path of a PNG, JPEG, GIF or WebP file.
        caption: Text to show with the image.

    Raises:
        ValueError: If the shape or the file's suffix is not that of an image.

    Example:
        run.log({"sample": Image(torch.rand(3, 32, 32), caption="noise")})
    """

    def __init__(self, data: Any, caption: object = None) -> None:
        suffix, self._layout = ".png", ""
        if isinstance(data, Image):
            suffix, self._layout, data = data.suffix, data._layout, data._data
        elif isinstance(data, str | os.PathLike):
            data, suffix = _read_file(data, IMAGE_SUFFIXES)
        elif figure := _matplotlib_figure(data):
            data = _render(figure)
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


class Audio(MediaItem):
    """An audio clip to log.

    Args:
        data: Samples in one or more channels, as floats from -1 to 1 or as 16-bit integers, or the
            path of a WAV, MP3, Ogg or FLAC file.
        sample_rate: The samples per second. It is required unless `data` is a path.
        caption: Text to show with the clip.

    Raises:
        ValueError: If `sample_rate` is missing, or the shape or the file's suffix is not valid.

    Example:
        run.log({"speech": Audio(waveform, sample_rate=16_000)})
    """

    def __init__(self, data: Any, sample_rate: int | None = None, caption: object = None) -> None:
        suffix, self._sample_rate = ".wav", int(sample_rate or 0)
        if isinstance(data, str | os.PathLike):
            data, suffix = _read_file(data, _AUDIO_SUFFIXES)
        elif self._sample_rate <= 0:
            raise ValueError("samples need a sample rate, as in Audio(samples, sample_rate=16_000)")
        elif (data := _copy_array(data)).ndim not in (1, 2):
            raise ValueError(f"audio needs 1 or 2 dimensions, but this has the shape {data.shape}")
        super().__init__(data, suffix, caption)

    def encode(self) -> bytes:
        is_file = isinstance(self._data, bytes)
        return self._data if is_file else encoding.wav(self._data, self._sample_rate)


class Text(MediaItem):
    """A text to log. It is shown verbatim, never as HTML or Markdown.

    Args:
        text: The text. Any other object is converted with `str`.
        caption: A caption to show with it.

    Example:
        run.log({"completion": Text(tokenizer.decode(tokens))})
    """

    def __init__(self, text: object, caption: object = None) -> None:
        super().__init__(str(text).encode(errors="backslashreplace"), ".txt", caption)


class Table(MediaItem):
    """A table to log. Only its first 100,000 rows are kept.

    A cell may hold a number, text or an `Image`. Anything else is shown as text.

    Args:
        rows: A pandas or Polars data frame, a mapping of columns, a list of mappings or of lists,
            or a 2-D tensor or array.
        columns: The column names, for rows that have none.
        caption: Text to show with the table.

    Example:
        run.log({"errors": Table([["cat", 0.7], ["dog", 2.1]], columns=["word", "loss"])})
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
        if len(rows) > MAX_ROWS:
            note = f"The first {MAX_ROWS:,} of {len(rows):,} rows."
            rows, caption = rows[:MAX_ROWS], f"{caption} {note}" if caption else note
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


class Histogram(MediaItem):
    """A histogram to log, from raw values or from counts that you already have.

    Args:
        values: A tensor, an array or a list. NaN and infinite values are ignored.
        bins: The number of equal-width bins for `values`, from 1 to 512.
        counts: The count in each bin. Give it with `edges`, in place of `values`.
        edges: The bins' edges in ascending order, one more than there are counts.

    Raises:
        ValueError: If `bins` is out of range, or there are no `values` and `counts` and `edges` are
            missing or do not match.

    Example:
        run.log({"weights": Histogram(model.head.weight)})
        run.log({"lengths": Histogram(counts=[5, 2], edges=[0, 100, 200])})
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
        if not 1 <= bins <= MAX_BINS:
            raise ValueError(f"a histogram has from 1 to {MAX_BINS} bins, not {bins}")
        self._bins, self._edges = bins, _copy(edges) if values is None else None
        super().__init__(_copy(counts if values is None else values), "")

    def binned(self) -> tuple[list[float], list[float]]:
        """Return the counts and the edges. Beyond 512 bins, neighbouring bins are merged."""
        if self._edges is None:
            return encoding.bins(self._data, self._bins)
        counts, edges = [*map(float, self._data)], [*map(float, self._edges)]
        is_usable = all(map(math.isfinite, counts + edges)) and min(counts, default=-1) >= 0
        if not is_usable or edges != sorted(edges):
            raise ValueError("its counts must be finite and not negative, and its edges must rise")
        width = math.ceil(len(counts) / MAX_BINS)
        joined = [sum(counts[at : at + width]) for at in range(0, len(counts), width)]
        return joined, [*edges[:-1:width], edges[-1]]


class _PlotlyFigure(MediaItem):
    def __init__(self, figure: Any) -> None:
        # Pickling copies the figure, and gives it a size to count against the memory limit.
        super().__init__(pickle.dumps(figure.to_plotly_json()), ".plotly.json")

    def encode(self) -> bytes:
        from plotly.io.json import to_json_plotly

        return str(to_json_plotly(pickle.loads(self._data))).encode()


def as_media(value: Any) -> list[MediaItem]:
    """Convert a logged value to a list of media items, which is empty if it is not media."""
    if isinstance(value, MediaItem):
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
    """Copy a tensor on its device, an array as an array, and anything else as a list."""
    if hasattr(data, "detach"):
        return data.detach().clone()
    return data.copy() if hasattr(data, "shape") and hasattr(data, "copy") else list(data)


def _copy_array(data: Any) -> Any:
    return _copy(data if hasattr(data, "detach") else encoding.as_array(data))


def _read_file(path: str | os.PathLike[str], suffixes: Sequence[str]) -> tuple[bytes, str]:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise ValueError(f"{path} should end with one of {', '.join(suffixes)}")
    return Path(path).read_bytes(), suffix


def _matplotlib_figure(value: Any) -> Any:
    """Return the figure for a Matplotlib figure, its axes or pyplot itself, or else `None`."""
    figure = value if hasattr(value, "savefig") else getattr(value, "figure", None)
    return figure if hasattr(figure, "savefig") else None


def _render(figure: Any) -> Any:
    """Render a figure to a PIL image now, since Matplotlib is not thread-safe."""
    import PIL.Image

    figure.savefig(uncompressed := io.BytesIO(), format="tiff")
    return PIL.Image.open(uncompressed).copy()


def _is_frame(value: Any) -> bool:
    """Return whether the value is a pandas or Polars data frame."""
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
