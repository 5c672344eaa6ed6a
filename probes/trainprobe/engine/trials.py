"""A short training whose curve joins those of the other trials."""

import math
from collections.abc import Iterator, Sequence

from trainprobe.engine.reporter import Reporter
from trainprobe.engine.trainer import Trainer, Watcher


def train_along(
    trainer: Trainer,
    rates: Sequence[float],
    out: Reporter,
    label: str,
    watcher: Watcher | None = None,
) -> Iterator[float]:
    """Each step's loss, up to the first that is not finite. They also go to the series `trials`."""
    for step, rate in enumerate(rates, start=1):
        loss = float(trainer.step(rate, watcher))
        out.row("trials", trial=label, step=step, loss=loss)
        yield loss
        if not math.isfinite(loss):
            return
