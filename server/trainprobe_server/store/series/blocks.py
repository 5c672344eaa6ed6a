"""A block is some rows of a series, as arrays by column. This encodes, joins and thins blocks."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

Block = dict[str, NDArray[Any]]
_NUMBER, _BITS = np.dtype("<f8"), np.dtype("<u8")


def kinds(block: Block) -> dict[str, str]:
    return {name: "text" if cells.dtype == object else "number" for name, cells in block.items()}


def length(block: Block) -> int:
    return len(next(iter(block.values()), ()))


def pick(block: Block, rows: slice | NDArray[Any]) -> Block:
    return {name: column[rows] for name, column in block.items()}


def split(block: Block, key: str) -> dict[int, Block]:
    """Group the rows by the integer column `key`, keeping their order and dropping that column."""
    order = np.argsort(block[key], kind="stable")
    keys, starts = np.unique(block[key][order], return_index=True)
    rest = {name: column[order] for name, column in block.items() if name != key}
    spans = zip(keys.tolist(), starts.tolist(), [*starts[1:].tolist(), len(order)], strict=False)
    return {int(value): pick(rest, slice(start, stop)) for value, start, stop in spans}


def step_range(
    block: Block, min_step: float | None = None, max_step: float | None = None
) -> tuple[float, float]:
    """Widen the given range to include the block's steps. An empty range is (inf, -inf)."""
    low, high = (
        math.inf if min_step is None else min_step,
        -math.inf if max_step is None else max_step,
    )
    steps = block.get("step")
    if steps is None or steps.dtype == object:
        return low, high
    return float(np.fmin.reduce(steps, initial=low)), float(np.fmax.reduce(steps, initial=high))


def encode(block: Block) -> bytes:
    """Serialize as a line of JSON with the names and the text, then the numbers as doubles."""
    numbers = {name: column for name, column in block.items() if column.dtype != object}
    text = {name: column.tolist() for name, column in block.items() if column.dtype == object}
    header = json.dumps({"numbers": list(numbers), "text": text}).encode()
    return b"".join([header, b"\n", *(column.tobytes() for column in numbers.values())])


def pack(block: Block) -> bytes:
    """Serialize and compress. Text is stored as indexes into a list of its distinct values.

    Each column's bit patterns are delta-encoded, and bytes of equal significance are stored
    together. Steps then take almost no space, and times and smooth values take less.
    """
    columns, words = [], {}
    for name, cells in block.items():
        if cells.dtype == object:
            index: dict[str, int] = {}
            cells = np.array([index.setdefault(text, len(index)) for text in cells], _NUMBER)
            words[name] = list(index)
        columns.append(cells)
    bits = np.array(columns, _NUMBER).view(_BITS)
    bits[:, 1:] -= bits[:, :-1].copy()
    planes = bits.view(np.uint8).reshape(len(columns), -1, 8).transpose(0, 2, 1)
    header = json.dumps({"columns": list(block), "words": words}).encode()
    return zlib.compress(header + b"\n" + planes.tobytes(), 1)


def _unpack(data: bytes) -> Block:
    line, _, content = zlib.decompress(data).partition(b"\n")
    header = from_json(line)
    planes = np.frombuffer(content, np.uint8).reshape(len(header["columns"]), 8, -1)
    bits = planes.transpose(0, 2, 1).copy().view(_BITS)[..., 0].cumsum(axis=1, dtype=_BITS)
    block = dict(zip(header["columns"], bits.view(_NUMBER), strict=True))
    for name, words in header["words"].items():
        block[name] = np.array(words, object)[block[name].astype(int)]
    return block


def decode(data: bytes) -> Block:
    """Read a block that `encode` or `pack` wrote."""
    if not data.startswith(b"{"):
        return _unpack(data)
    line, _, doubles = data.partition(b"\n")
    header = from_json(line)
    names = header["numbers"]
    numbers: Any = np.frombuffer(doubles, _NUMBER).reshape(len(names), -1) if names else []
    text = {name: np.array(cells, object) for name, cells in header["text"].items()}
    return dict(zip(names, numbers, strict=True)) | text


def join(blocks: Sequence[Block], columns: Mapping[str, str]) -> Block:
    """Concatenate blocks, with exactly these columns. Missing cells become NaN or empty text."""

    def part(block: Block, name: str) -> NDArray[Any]:
        if name in block:
            return block[name]
        is_text = columns[name] == "text"
        return np.full(length(block), "" if is_text else np.nan, object if is_text else _NUMBER)

    return {name: np.concatenate([part(b, name) for b in blocks or [{}]]) for name in columns}


def thin(block: Block, buckets: int) -> Block:
    """Downsample a block so that a one-step spike or NaN survives, however long the series.

    It keeps the first and last row and, in each bucket, the rows with each column's min, max and
    first non-finite value.
    """
    count = length(block)
    width = -(-count // buckets)
    if width <= 1:
        return block
    starts = np.arange(0, count, width)
    kept = [np.array([0, count - 1])]
    for column in block.values():
        if column.dtype == object:
            continue
        if buckets == 1 and np.isfinite(column).all():  # a short cut for chunks' outlines
            kept.append(np.array([column.argmin(), column.argmax()]))
            continue
        # Pad with the last value. A tie goes to the first index, so padding is never picked.
        grid = np.append(column, np.full(-count % width, column[-1])).reshape(-1, width)
        finite = np.isfinite(grid)
        kept.append(starts + np.where(finite, grid, np.inf).argmin(axis=1))
        kept.append(starts + np.where(finite, grid, -np.inf).argmax(axis=1))
        kept.append((starts + finite.argmin(axis=1))[~finite.all(axis=1)])
    return pick(block, np.unique(np.concatenate(kept)))
