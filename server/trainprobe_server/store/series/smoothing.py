"""A metric's running average. It needs every point: downsampled extremes would bias it."""

from collections.abc import Iterable, Iterator

import numpy as np

from trainprobe_server.store.series.blocks import Block


def column_name(decay: float) -> str:
    return f"value~{decay:g}"


def with_average(blocks: Iterable[Block], decay: float) -> Iterator[Block]:
    """Add the running average as a column, computed as in `static/averages.js`.

    Each finite value weighs `decay` times as much as the next.

    >>> [block] = with_average([{"value": np.array([0, np.nan, 3])}], 0.5)
    >>> block["value~0.5"].tolist()
    [0.0, nan, 2.0]
    """
    carried = np.zeros((2, 1))
    for block in blocks:
        if "value" not in block:
            continue
        finite = np.isfinite(block["value"])
        values = block["value"][finite]
        # The weighted sum and the sum of the weights, as a scan that doubles its reach each time.
        sums, reach = np.hstack([carried, [values, np.ones_like(values)]]), 1
        average = np.full(len(finite), np.nan)
        with np.errstate(all="ignore"):
            while reach < sums.shape[1]:
                sums[:, reach:] += decay**reach * sums[:, :-reach]
                reach *= 2
            average[finite] = sums[0, 1:] / sums[1, 1:]
        carried = sums[:, -1:]
        yield block | {column_name(decay): average}
