"""Whether a loss has blown up, judged against the healthy steps before it."""

import math
from dataclasses import dataclass
from statistics import median

_REMEMBERED = 100
# A loss is high if it has risen by this share both of itself and of all that it had fallen,
# and by this many standard deviations of a step's loss.
_SHARE, _DEVIATIONS = 0.25, 4
_DEVIATIONS_PER_MAD = 1.48
# A model that has died gives the loss that it began with. That is high too, however noisy the loss
# is, if the median of so many steps had fallen by this share.
_STRETCH, _PROGRESS = 30, 0.2


@dataclass(frozen=True)
class Baseline:
    recent: tuple[float, ...] = ()
    first: float = 0
    lowest: float = math.inf

    def with_losses(self, losses: list[float]) -> "Baseline":
        recent = (*self.recent, *filter(math.isfinite, losses))[-_REMEMBERED:]
        is_first = recent and len(self.recent) <= 1
        stretch = median(recent[-_STRETCH:]) if len(recent) >= _STRETCH else math.inf
        first = median(recent) if is_first else self.first
        return Baseline(recent, first, min(self.lowest, stretch))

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
        margin = max(_SHARE * abs(level), _SHARE * (self.first - level), _DEVIATIONS * deviation)
        if (fall := self.first - self.lowest) > max(_PROGRESS * abs(self.first), deviation):
            return min(margin, max(self.first - fall / 10 - level, deviation / 2))
        return margin
