"""Running other probes as stages of one."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from trainprobe.errors import ProbeError
from trainprobe.failure import explain
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter
from trainprobe.trials.context import ProbeContext

Answer = TypeVar("Answer")
_PROGRESS_UNITS = 1000
#: What the user goes without when a stage fails.
_LOST = {
    "diagnose": "The set-up was not searched for bugs.",
    "fit": "No other batch size was tried, so yours stays.",
    "batch": "A larger batch was not tried, so yours stays.",
    "rate": "No learning rate was found.",
    "compare": "The recipe was not tried beside your settings.",
}
# A stage's advice that the checkup gives in its own words, or for which it has no option.
_SUPERSEDED = {"no_decay", "out_of_time"}


class Stages:
    """Each starts from the same state, and one that fails is reported and passed over."""

    def __init__(self, context: ProbeContext, shares: dict[str, float]) -> None:
        self.failures: dict[str, Exception] = {}
        self._out, self._shares = context.out, shares
        self._said: set[tuple[str, str]] = set()
        self._furthest = 0
        self._listener_failed = False
        #: For speaking as the checkup from within a stage.
        self.top = Reporter(self._emit, self._out.stage)

    def prepare(
        self, context: ProbeContext, work: Callable[[ProbeContext], Answer]
    ) -> Answer | None:
        """Work before the stages. Its failure is left for them to meet again, and to explain."""

        def start_the_bar(event: events.AnyEvent) -> None:
            is_progress = isinstance(event, events.Progress)
            self._emit(event.model_copy(update={"done": 0}) if is_progress else event)

        try:
            return work(replace(context, out=replace(self._out, emit=start_the_bar)))
        except Exception:
            if self._listener_failed:
                raise
            return None

    def announce(self, *names: str) -> None:
        """So that a page can show what is to come."""
        for name in names:
            self.sum_up(name, "")

    def run(
        self, name: str, context: ProbeContext, work: Callable[[ProbeContext], Answer]
    ) -> Answer | None:
        out = Reporter(lambda event: self._pass_on(name, event), self._out.stage).within(name)
        try:
            context.rewind()
            return work(replace(context, out=out))
        except Exception as error:
            if self._listener_failed:  # that is how a caller stops a probe
                raise
            self.failures[name] = error
            # An error from the user's own code would end the real run too.
            is_expected = isinstance(error, ProbeError | torch.OutOfMemoryError)
            message = f"{_LOST[name]} {explain(error).cause}"
            out.finding("note" if is_expected else "warning", "stage_failed", message)
            traceback.clear_frames(error.__traceback__)  # they hold the activations
            out.summary("Could not run. A finding says why.")
            return None

    def sum_up(self, name: str, summary: str) -> None:
        self._out.within(name).summary(summary.strip())

    def _pass_on(self, name: str, event: events.AnyEvent) -> None:
        if isinstance(event, events.Progress):
            names = list(self._shares)
            before = sum(self._shares[earlier] for earlier in names[: names.index(name)])
            done = before + self._shares[name] * min(1, event.done / event.total)
            self._furthest = max(self._furthest, round(done * _PROGRESS_UNITS))
            event = event.model_copy(update={"done": self._furthest, "total": _PROGRESS_UNITS})
        elif isinstance(event, events.Finding):
            if event.code in _SUPERSEDED or (event.code, event.message) in self._said:
                return
            self._said.add((event.code, event.message))
        self._emit(event)

    def _emit(self, event: events.AnyEvent) -> None:
        self._listener_failed = True
        self._out.emit(event)
        self._listener_failed = False
