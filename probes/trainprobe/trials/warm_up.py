"""Training the first steps of the real run before a probe, or taking them from the cache."""

import math
import shutil
import time
from functools import partial
from typing import IO

import torch

from trainprobe.caching.digest import digest
from trainprobe.caching.state_diff import StateDiff
from trainprobe.errors import WorkloadError
from trainprobe.remote import on_ranks
from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.cache import TrialCache
from trainprobe.words import counted, number

# A retried run repeats at most this much of its warm-up.
SAVE_EVERY_SECONDS = 120
_CHUNK = 2**24
_CHART = Chart(
    title="Training before the probe",
    x=Axis(title="step"),
    y=Axis(title="loss", clip_divergence=True),
    traces=[Trace(series="warm_up", x="step", y="loss")],
)


def warm_up(cache: TrialCache, out: Reporter, lrs: list[float]) -> TrialCache:
    """Take a step at each learning rate, and return the cache for the resulting state."""
    trainer, states = cache.trainer, _SavedStates(cache, lrs)
    out.chart("warm_up", _CHART)
    losses = states.load()
    if losses:
        steps = list(range(1, len(losses) + 1))
        out.rows("warm_up", step=steps, lr=lrs[: len(losses)], loss=losses)
        out.reused(f"{counted(len(losses), 'step')} of warm-up")
    saved_at = time.monotonic()
    for lr in lrs[len(losses) :]:
        losses.append(loss := trainer.step(lr))
        out.row("warm_up", step=len(losses), lr=lr, loss=loss)
        if not math.isfinite(loss):
            raise WorkloadError(
                f"The loss became {loss} at step {len(losses)} of the warm-up, at the learning "
                f"rate {number(lr)}. Lower `lr`, or set after_steps=0."
            )
        out.progress(len(losses), len(lrs), "Warming up")
        if len(losses) == len(lrs) or time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
            states.save(losses)
            saved_at = time.monotonic()
    trainer.begin(trainer.stream.position)
    return cache.after(lrs)


class _SavedStates:
    """The cached states of one warm-up, each keyed by the learning rates that led to it."""

    def __init__(self, cache: TrialCache, lrs: list[float]) -> None:
        self._cache, self._trainer, self._lrs = cache.store, cache.trainer, lrs
        self._prefix = f"{cache.key_prefix}_warm-up-"
        self._usage_before = cache.trainer.usage.copy()
        self._diff = on_ranks(StateDiff)(cache.trainer)

    def load(self) -> list[float]:
        """Restore the latest cached state of this warm-up, and return the losses up to it."""
        if self._cache is None:
            return []
        if (file := self._furthest()) is None:
            self._diff.mark()
            return []
        with file:
            return self._diff.load(file, len(self._lrs))

    def save(self, losses: list[float]) -> None:
        if self._cache is None:
            return
        position, usage = self._trainer.stream.position, self._trainer.usage
        file = self._diff.save(
            losses=losses, position=position, usage=usage.since(self._usage_before)
        )
        if file is not None:
            with file:
                copy = partial(shutil.copyfileobj, file, length=_CHUNK)
                self._cache.put(self._key(len(losses)), copy)

    def _copy_out(self, stored: IO[bytes]) -> IO[bytes]:
        file = self._diff.new_file()
        shutil.copyfileobj(stored, file, _CHUNK)
        return file

    def _furthest(self) -> IO[bytes] | None:
        assert self._cache
        found = (
            entry.key.removeprefix(self._prefix) for entry in self._cache.entries(self._prefix)
        )
        lengths = {int(name.partition("_")[0]) for name in found}
        for steps in sorted((n for n in lengths if n <= len(self._lrs)), reverse=True):
            if (file := self._cache.get(self._key(steps), self._copy_out)) is not None:
                return file
        return None

    def _key(self, steps: int) -> str:
        lrs = torch.tensor(self._lrs[:steps], dtype=torch.float64)
        return f"{self._prefix}{steps}_{digest(lrs)}"
