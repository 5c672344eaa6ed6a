"""Downsampling a series for a chart, without loading all its rows at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trainprobe_server.store.series import blocks, smoothing
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.series.series import Part
from trainprobe_server.store.series.stitching import Stitched

_MAX_MIXED_ROWS = 60_000
# Past this length, the steps to show are chosen among those in the outlines.
_MAX_SCANNED_ROWS = 200_000


class Window(NamedTuple):
    """The rows whose `column` lies from `low` to `high`."""

    column: str
    low: float
    high: float

    def meets(self, block: Block) -> bool:
        cells = block.get(self.column)
        return cells is not None and bool((cells <= self.high).any() and (cells >= self.low).any())


class Thinning(NamedTuple):
    buckets: int
    window: Window | None = None
    #: If set, a metric gets one more column: its running average with this decay.
    decay: float = 0
    #: Whether each bucket of a metric keeps its mean instead of its extremes.
    means: bool = False


def overview(series: Stitched, thinning: Thinning) -> Block:
    if "text" in series.columns.values():
        return _sample_steps(series)
    (buckets, window, decay, means), columns = thinning, series.columns
    if means and columns.keys() == {"step", "time", "value"} and series.length > buckets:
        return _bucket_means(series, buckets, decay)
    chosen = [
        (part, _blocks_near(part, window) if window else part.numbers) for part in series.parts
    ]
    is_short = sum(len(numbers) for _, numbers in chosen) - 1 < buckets / 2
    if decay and "value" in columns and (not window or window.column in columns):
        columns = columns | {smoothing.column_name(decay): "number"}
        found = [
            block if is_short and (not window or window.meets(block)) else blocks.thin(block, 1)
            for block in smoothing.with_average(series.blocks(), decay)
        ]
    elif is_short:
        found = list(series.merge([part.blocks(numbers) for part, numbers in chosen]))
    elif len(chosen) == 1:
        found = list(series.parts[0].outlines(chosen[0][1]))
    else:
        merged = series.merge(
            [_outlines_or_blocks(series, part, numbers) for part, numbers in chosen]
        )
        found = [blocks.thin(b, 1) if blocks.length(b) > 20 else b for b in merged]
    block = blocks.join(found, columns)
    if window and found:
        column = block[window.column]
        left, right = column < window.low, column > window.high
        # One row more on each side, so that the line runs to the chart's edges.
        outside = (left & np.append(left[1:], False)) | (right & np.append(False, right[:-1]))
        block = blocks.pick(block, ~outside)
    return blocks.thin(block, buckets)


def _bucket_means(series: Stitched, buckets: int, decay: float) -> Block:
    """Return the mean of each bucket. The end points are kept, so the line keeps its length."""
    width = -(-series.length // buckets)
    found = smoothing.with_average(series.blocks(), decay) if decay else series.blocks()
    sums: dict[str, np.ndarray] = {}
    ends: list[Block] = []
    seen = 0
    for block in filter(blocks.length, found):
        places = np.arange(seen, seen := seen + blocks.length(block)) // width
        for name, column in block.items():
            sums[name] = sums.get(name, 0) + np.bincount(places, column, buckets)
        ends = [
            ends[0] if ends else blocks.pick(block, np.array([0])),
            blocks.pick(block, np.array([-1])),
        ]
    counts = np.diff([*range(0, seen, width), seen])
    inner = {name: total[: len(counts)] / counts for name, total in sums.items()}
    return blocks.join([*ends[:1], inner, *ends[1:]], blocks.kinds(inner))


def _blocks_near(part: Part, window: Window) -> range:
    """Return the numbers of the blocks that overlap the window, and one more on each side."""
    near = [number for number, outline in enumerate(part.outlines()) if window.meets(outline)]
    return part.numbers[max(0, near[0] - 1) : near[-1] + 2] if near else range(0)


def _outlines_or_blocks(series: Stitched, part: Part, numbers: Sequence[int]) -> Iterator[Block]:
    """Yield outlines, but full blocks where segments overlap, so that repeated steps are found."""
    others = [other.steps for other in series.parts if other is not part]
    for number, outline in zip(numbers, part.outlines(numbers), strict=True):
        low, high = blocks.step_range(outline)
        if any(low <= other_high and other_low <= high for other_low, other_high in others):
            yield from part.blocks([number])
        else:
            yield outline


def _sample_steps(series: Stitched) -> Block:
    """Downsample a series with text, such as a heatmap, by keeping all rows of every nth step."""
    if series.length <= _MAX_MIXED_ROWS or series.columns.get("step") != "number":
        return blocks.join(list(series.blocks()), series.columns)
    if series.length <= _MAX_SCANNED_ROWS:
        steps = _steps_in(series.blocks())
        stride = -(-series.length // _MAX_MIXED_ROWS)
    else:
        steps = _steps_in(outline for part in series.parts for outline in part.outlines())
        longest = max(series.parts, key=lambda part: part.length)
        sample = list(longest.blocks(longest.numbers[:10]))
        rows_per_step = sum(map(blocks.length, sample)) // max(1, len(_steps_in(iter(sample))))
        stride = -(-len(steps) * rows_per_step // _MAX_MIXED_ROWS)
    kept = steps[:: -max(1, stride)]
    merged = series.merge([_at_steps(part, kept) for part in series.parts])
    return blocks.join(list(merged), series.columns)


def _steps_in(found: Iterator[Block]) -> np.ndarray:
    return np.unique(np.concatenate([[], *(np.unique(b["step"]) for b in found if "step" in b)]))


def _at_steps(part: Part, steps: np.ndarray) -> Iterator[Block]:
    ranges = enumerate(map(blocks.step_range, part.outlines()))
    numbers = [number for number, (low, high) in ranges if ((steps >= low) & (steps <= high)).any()]
    for block in part.blocks(numbers):
        yield blocks.pick(block, np.isin(block["step"], steps))
