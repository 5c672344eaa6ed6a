"""The losses of recent healthy steps, which define what counts as a loss spike."""

import math
from dataclasses import dataclass
from statistics import median

_RECENT_STEPS = 100
# A loss is high if its rise exceeds all of: this share of the recent loss, this share of the fall
# since the start, and this many standard deviations of a step's loss.
_SHARE, _DEVIATIONS = 0.25, 4
_DEVIATIONS_PER_MAD = 1.48
# A model whose units have died returns to its first loss. That counts as high however noisy the
# loss is, provided that the median over `_STRETCH` steps had once fallen by `_PROGRESS`.
_STRETCH, _PROGRESS = 30, 0.2


@dataclass(frozen=True)
class LossHistory:
    recent: tuple[float, ...] = ()
    #: The median loss at the start.
    first: float = 0
    #: The lowest median over any `_STRETCH` steps.
    lowest: float = math.inf

    def with_losses(self, losses: list[float]) -> "LossHistory":
        recent = (*self.recent, *filter(math.isfinite, losses))[-_RECENT_STEPS:]
        is_first = recent and len(self.recent) <= 1
        stretch = median(recent[-_STRETCH:]) if len(recent) >= _STRETCH else math.inf
        first = median(recent) if is_first else self.first
        return LossHistory(recent, first, min(self.lowest, stretch))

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
