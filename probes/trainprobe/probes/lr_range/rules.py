"""Reading a range test's curve.

Every rule here compares differences of losses, so adding a constant to the loss, or scaling it,
changes nothing. Running medians keep a single outlying batch from deciding anything.
"""

import bisect
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Curve = NDArray[np.float64]

# A fall counts from this many standard deviations of the noise around it.
_SIGNIFICANT = 2.5
# The valley ends where the loss has climbed back by this share of its fall.
_REBOUND = 0.2
_FEWEST_POINTS = 5


class DivergenceWatch:
    """Says when the loss has risen for good: by `factor` times its whole fall, or its noise."""

    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._losses: list[float] = []
        self._best = math.inf
        #: Whether the latest losses are about as low as any, so that an earlier rise was a spike.
        self.is_near_best = False

    def diverged(self, loss: float) -> bool:
        if not math.isfinite(loss):
            return True
        self._losses.append(loss)
        if len(self._losses) < _FEWEST_POINTS + 1:
            return False
        latest, before = self._losses[-3:], self._losses[-23:-3]
        self._best = min(self._best, statistics.median(latest), statistics.median(before[-3:]))
        fall = statistics.median(self._losses[:10]) - self._best
        jitter = statistics.median(abs(b - a) for a, b in itertools.pairwise(before))
        scale = max(fall, 3 * jitter, 1e-6 * abs(self._best))
        self.is_near_best = statistics.median(latest) < self._best + _REBOUND * fall
        return min(latest[-2:]) > self._best + self._factor * scale


@dataclass(frozen=True)
class Valley:
    """The rates at which the loss had made half and nine tenths of its fall, was at its lowest,
    and began to climb again (`None` if it never did)."""

    halfway: float
    floor: float
    bottom: float
    edge: float | None
    last: float

    @property
    def suggestion(self) -> float:
        """Twice the rate at which the loss reached its floor, but well short of the edge.

        A loss that falls right up to the edge has had no time to show which of those rates are
        stable, so the margin is 8x; it shrinks to 2x as the way down gets longer.
        """
        edge = self.edge or self.last
        margin = max(2, 8 / math.sqrt(edge / self.halfway))
        return min(2 * self.floor, edge / margin)


def find_valley(rates: Sequence[float], losses: Sequence[float]) -> Valley | None:
    """The first valley that is at least half as deep as any. `None` if the loss never fell."""
    if len(losses) < _FEWEST_POINTS:
        return None
    raw = _finite(losses)
    curve, noise = _robust_curve(raw), _noise(raw)
    depth = np.median(raw[: max(3, len(raw) // 10)]) - curve
    real = depth > _SIGNIFICANT * noise
    if not real.any():
        return None
    bottom, edge = int(np.argmax(real & (depth >= depth[real].max() / 2))), None
    for index in range(bottom, len(curve)):
        if depth[index] > depth[bottom]:
            bottom = index
        elif depth[bottom] - depth[index] > max(_REBOUND * depth[bottom], noise[bottom]):
            edge = index
            break
    if edge is None and not math.isfinite(losses[-1]):
        edge = len(curve) - 1
    halfway, floor = (int(np.argmax(depth >= share * depth[bottom])) for share in (0.5, 0.9))
    return Valley(
        rates[halfway],
        rates[floor],
        rates[bottom],
        None if edge is None else rates[edge],
        rates[-1],
    )


def familiar_picks(rates: Sequence[float], losses: Sequence[float]) -> dict[str, float]:
    """The rules of other finders, applied to the same robust curve.

    `steepest` is where the loss falls fastest, and `minimum` a tenth of the rate at its lowest.
    `valley` is the middle of the longest descending subsequence. `slide` moves a window leftwards
    from the end until the slope is alike at both its ends, and takes the left one.
    """
    curve = _robust_curve(_finite(losses))
    slope = np.gradient(curve)
    lowest = int(curve.argmin())
    width = max(1, round(0.15 * len(curve)))
    alike = np.abs(slope[width:] - slope[:-width]) <= 0.02 * (curve[0] - curve[lowest])
    # In fiftieths of the fall, so that a drift along the flat start is no descent.
    coarse = np.round(np.minimum(curve - curve[0], 0) / max(curve[0] - curve[lowest], 1e-300) * 50)
    first, last = _longest_descent(coarse)
    return {
        "steepest": rates[int(slope[: lowest + 1].argmin())],
        "valley": rates[(first + last) // 2],
        "slide": rates[int(np.flatnonzero(alike)[-1]) if alike.any() else 0],
        "minimum": rates[lowest] / 10,
    }


def _finite(losses: Sequence[float]) -> Curve:
    """NaN and infinity become a huge loss."""
    huge = np.nan_to_num(np.array(losses, float), nan=1e300, neginf=1e300)
    return np.array(huge.clip(-1e300, 1e300))


def _robust_curve(raw: Curve) -> Curve:
    reach = min(50, max(2, len(raw) // 50))
    medians = np.median(sliding_window_view(np.pad(raw, reach, "reflect"), 2 * reach + 1), axis=1)
    return np.array(np.convolve(np.pad(medians, 1, "edge"), [0.25, 0.5, 0.25], "valid"))


def _noise(raw: Curve) -> Curve:
    """The standard deviation around each point, from second differences, which a slope leaves
    alone. It looks mostly backwards, because chaos follows the bottom."""
    # A second difference of unit Gaussian noise has the median magnitude 0.6745 * sqrt(6).
    bends = np.abs(np.diff(raw, 2)) / 1.652
    local = np.median(sliding_window_view(np.pad(bends, (11, 5), "reflect"), 15), axis=1)
    early = np.median(bends[: max(3, len(raw) * 2 // 5)])
    rounding = 1e-6 * abs(np.median(raw[:3]))
    return np.array(np.maximum(local, max(early, rounding)))


def _longest_descent(curve: Curve) -> tuple[int, int]:
    """The first and last index of the longest strictly decreasing subsequence."""
    tails: list[float] = []
    spans: list[tuple[int, int]] = []
    for index, value in enumerate(-curve):
        length = bisect.bisect_left(tails, value)
        tails[length : length + 1] = [value]
        spans[length : length + 1] = [(spans[length - 1][0] if length else index, index)]
    return spans[-1]
