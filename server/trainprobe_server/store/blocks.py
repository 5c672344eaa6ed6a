"""A block is some rows of a series, by column: how it is stored, joined and thinned."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainprobe.reporting.events import Rows

Block = dict[str, NDArray[Any]]
_NUMBER = np.dtype("<f8")


def from_rows(rows: Rows) -> Block:
    numbers = {name: np.array(cells, _NUMBER) for name, cells in rows.numbers.items()}
    return numbers | {name: np.array(cells, object) for name, cells in rows.text.items()}


def length(block: Block) -> int:
    return len(next(iter(block.values()), ()))


def pick(block: Block, rows: slice | NDArray[Any]) -> Block:
    return {name: column[rows] for name, column in block.items()}


def encode(block: Block) -> bytes:
    """A line of JSON with the names and the text, then each numeric column as doubles."""
    numbers = {name: column for name, column in block.items() if column.dtype != object}
    text = {name: column.tolist() for name, column in block.items() if column.dtype == object}
    header = json.dumps({"numbers": list(numbers), "text": text}).encode()
    return b"".join([header, b"\n", *(column.tobytes() for column in numbers.values())])


def decode(data: bytes) -> Block:
    line, _, doubles = data.partition(b"\n")
    header = json.loads(line)
    names = header["numbers"]
    numbers: Any = np.frombuffer(doubles, _NUMBER).reshape(len(names), -1) if names else []
    text = {name: np.array(cells, object) for name, cells in header["text"].items()}
    return dict(zip(names, numbers, strict=True)) | text


def join(blocks: Sequence[Block], columns: Mapping[str, str]) -> Block:
    """One block with all these columns. What a part lacks is NaN, or empty text."""

    def part(block: Block, name: str) -> NDArray[Any]:
        if name in block:
            return block[name]
        is_text = columns[name] == "text"
        return np.full(length(block), "" if is_text else np.nan, object if is_text else _NUMBER)

    return {name: np.concatenate([part(b, name) for b in blocks or [{}]]) for name in columns}


def thin(block: Block, buckets: int) -> Block:
    """The ends, and in each bucket each column's minimum, maximum and first non-finite value.

    So a one-step spike or NaN survives, however long the series.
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
        # Padding repeats the last row, and so never wins against it.
        grid = np.append(column, np.full(-count % width, column[-1])).reshape(-1, width)
        finite = np.isfinite(grid)
        kept.append(starts + np.where(finite, grid, np.inf).argmin(axis=1))
        kept.append(starts + np.where(finite, grid, -np.inf).argmax(axis=1))
        kept.append((starts + finite.argmin(axis=1))[~finite.all(axis=1)])
    return pick(block, np.unique(np.concatenate(kept)))
