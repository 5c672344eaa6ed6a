"""Rules that read a range test's curve.

Every rule compares differences of losses, so adding a constant to the loss, or scaling it, changes
nothing. Running medians keep one outlying batch from deciding anything.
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

# A decrease counts if it is over this many standard deviations of the local noise.
_SIGNIFICANT = 2.5
# The valley ends where the loss has risen again by this fraction of its decrease.
_REBOUND = 0.2
_MIN_POINTS = 5


class DivergenceWatch:
    """Detects a loss that stays above its best by `factor` times its decrease or its noise."""

    def __init__(self, factor: float) -> None:
        self._factor = factor
        self._losses: list[float] = []
        self._best = math.inf
        #: Whether the latest losses are near the best, which makes an earlier rise only a spike.
        self.is_near_best = False

    def diverged(self, loss: float) -> bool:
        if not math.isfinite(loss):
            return True
        self._losses.append(loss)
        if len(self._losses) < _MIN_POINTS + 1:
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
    """The learning rates at the landmarks of a range test's curve."""

    #: Where the loss had made 50%, 90% and all of its decrease.
    halfway: float
    floor: float
    bottom: float
    #: Where it began to rise again, if it did.
    edge: float | None
    last: float

    @property
    def suggestion(self) -> float:
        """Twice `floor`, but well below `edge`.

        If the loss falls right up to the edge, it has had no time to show which learning rates are
        stable, so the margin is 8x. The margin shrinks to 2x as the descent gets longer.
        """
        edge = self.edge or self.last
        margin = max(2, 8 / math.sqrt(edge / self.halfway))
        return min(2 * self.floor, edge / margin)


def find_valley(lrs: Sequence[float], losses: Sequence[float]) -> Valley | None:
    """Return the first valley at least half as deep as the deepest, or `None` if there is none."""
    if len(losses) < _MIN_POINTS:
        return None
    raw = _finite(losses)
    curve, noise = _robust_curve(raw), _noise(raw)
    depth = np.median(raw[: max(3, len(raw) // 10)]) - curve
    is_significant = depth > _SIGNIFICANT * noise
    if not is_significant.any():
        return None
    bottom, edge = int(np.argmax(is_significant & (depth >= depth[is_significant].max() / 2))), None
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
        lrs[halfway],
        lrs[floor],
        lrs[bottom],
        None if edge is None else lrs[edge],
        lrs[-1],
    )


def familiar_picks(lrs: Sequence[float], losses: Sequence[float]) -> dict[str, float]:
    """Apply the rules of other learning-rate finders to the smoothed curve.

    `steepest` is where the loss falls fastest, and `minimum` is a tenth of the learning rate with
    the lowest loss. `valley` is the middle of the longest descending subsequence. `slide` moves a
    window leftwards from the end until the slopes at its two ends are similar, and takes the left
    end.
    """
    curve = _robust_curve(_finite(losses))
    slope = np.gradient(curve)
    lowest = int(curve.argmin())
    width = max(1, round(0.15 * len(curve)))
    alike = np.abs(slope[width:] - slope[:-width]) <= 0.02 * (curve[0] - curve[lowest])
    # Round to fiftieths of the decrease, so that drift along the flat start is not a descent.
    coarse = np.round(np.minimum(curve - curve[0], 0) / max(curve[0] - curve[lowest], 1e-300) * 50)
    first, last = _longest_descent(coarse)
    return {
        "steepest": lrs[int(slope[: lowest + 1].argmin())],
        "valley": lrs[(first + last) // 2],
        "slide": lrs[int(np.flatnonzero(alike)[-1]) if alike.any() else 0],
        "minimum": lrs[lowest] / 10,
    }


def _finite(losses: Sequence[float]) -> Curve:
    """Replace NaN and infinity with a huge loss."""
    huge = np.nan_to_num(np.array(losses, float), nan=1e300, neginf=1e300)
    return np.array(huge.clip(-1e300, 1e300))


def _robust_curve(raw: Curve) -> Curve:
    reach = min(50, max(2, len(raw) // 50))
    medians = np.median(sliding_window_view(np.pad(raw, reach, "reflect"), 2 * reach + 1), axis=1)
    return np.array(np.convolve(np.pad(medians, 1, "edge"), [0.25, 0.5, 0.25], "valid"))


def _noise(raw: Curve) -> Curve:
    """Estimate the noise's standard deviation at each point.

    It uses second differences, which a steady slope does not affect. The window looks mostly
    backwards, because the loss is chaotic after the bottom.
    """
    # A second difference of unit Gaussian noise has the median magnitude 0.6745 * sqrt(6).
    bends = np.abs(np.diff(raw, 2)) / 1.652
    local = np.median(sliding_window_view(np.pad(bends, (11, 5), "reflect"), 15), axis=1)
    early = np.median(bends[: max(3, len(raw) * 2 // 5)])
    rounding = 1e-6 * abs(np.median(raw[:3]))
    return np.array(np.maximum(local, max(early, rounding)))


def _longest_descent(curve: Curve) -> tuple[int, int]:
    """Return the first and last index of the longest strictly decreasing subsequence."""
    tails: list[float] = []
    spans: list[tuple[int, int]] = []
    for index, value in enumerate(-curve):
        length = bisect.bisect_left(tails, value)
        tails[length : length + 1] = [value]
        spans[length : length + 1] = [(spans[length - 1][0] if length else index, index)]
    return spans[-1]
