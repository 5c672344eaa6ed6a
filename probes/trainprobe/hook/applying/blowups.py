"""Whether a loss has blown up, judged against the healthy steps before it."""

import math
from dataclasses import dataclass, replace
from statistics import median

_REMEMBERED = 100
# A loss is high if it has risen by this share both of itself and of all that it had fallen,
# and by this many standard deviations of a step's loss.
_SHARE, _DEVIATIONS = 0.25, 4
_DEVIATIONS_PER_MAD = 1.48


@dataclass(frozen=True)
class Baseline:
    recent: tuple[float, ...] = ()
    first: float = 0

    def with_losses(self, losses: list[float]) -> "Baseline":
        recent = (*self.recent, *filter(math.isfinite, losses))[-_REMEMBERED:]
        is_first = recent and len(self.recent) <= 1
        return replace(self, recent=recent, first=median(recent) if is_first else self.first)

    @property
    def level(self) -> float:
        return median(self.recent) if self.recent else 0

    @property
    def margin(self) -> float:
        """How far above `level` a loss counts as high."""
        level = self.level
        if len(self.recent) <= 1:  # nothing is known of its noise yet
            return 3 * abs(level) + 1
        deviation = _DEVIATIONS_PER_MAD * median(abs(loss - level) for loss in self.recent)
        return max(_SHARE * abs(level), _SHARE * (self.first - level), _DEVIATIONS * deviation)
