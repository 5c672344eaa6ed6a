"""Run other probes as the stages of one probe."""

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
#: What the user loses when each stage fails.
_CONSEQUENCES = {
    "diagnose": "The search for bugs did not run.",
    "fit": "No other batch size was tried, so yours is kept.",
    "batch": "A larger batch was not tried, so yours is kept.",
    "rate": "No learning rate was found.",
    "compare": "The recipe was not compared with your settings.",
}
# Findings that are dropped: the checkup words them itself, or lacks the option that they name.
_SUPERSEDED = {"no_decay", "out_of_time"}


class Stages:
    """Runs each stage from the same starting point. One that fails is reported and skipped."""

    def __init__(self, context: ProbeContext, shares: dict[str, float]) -> None:
        self.failures: dict[str, Exception] = {}
        self._out, self._shares = context.out, shares
        self._reported: set[tuple[str, str]] = set()
        self._progress = 0
        self._listener_failed = False
        #: Reports as the checkup itself, from within a stage.
        self.top = Reporter(self._emit, self._out.stage)

    def prepare(
        self, context: ProbeContext, work: Callable[[ProbeContext], Answer]
    ) -> Answer | None:
        """Run `work` before any stage. On an error, return `None`: a stage will report it."""

        def hold_progress_at_zero(event: events.AnyEvent) -> None:
            is_progress = isinstance(event, events.Progress)
            self._emit(event.model_copy(update={"done": 0}) if is_progress else event)

        try:
            return work(replace(context, out=replace(self._out, emit=hold_progress_at_zero)))
        except Exception:
            if self._listener_failed:
                raise
            return None

    def announce(self, *names: str) -> None:
        """List the coming stages, so that a page can show them."""
        for name in names:
            self.summarise(name, "")

    def run(
        self, name: str, context: ProbeContext, work: Callable[[ProbeContext], Answer]
    ) -> Answer | None:
        """Run one stage and return its result, or `None` if it failed."""
        out = Reporter(lambda event: self._forward(name, event), self._out.stage).within(name)
        try:
            context.rewind()
            return work(replace(context, out=out))
        except Exception as error:
            if self._listener_failed:  # that is how a caller stops a probe
                raise
            self.failures[name] = error
            # An error in the user's code would end the real run too, so it is a warning.
            is_expected = isinstance(error, ProbeError | torch.OutOfMemoryError)
            message = f"{_CONSEQUENCES[name]} {explain(error).cause}"
            out.finding("note" if is_expected else "warning", "stage_failed", message)
            traceback.clear_frames(error.__traceback__)  # they hold the activations
            out.summary("Could not run. See the findings for the cause.")
            return None

    def summarise(self, name: str, summary: str) -> None:
        self._out.within(name).summary(summary.strip())

    def _forward(self, name: str, event: events.AnyEvent) -> None:
        if isinstance(event, events.Progress):
            names = list(self._shares)
            before = sum(self._shares[earlier] for earlier in names[: names.index(name)])
            done = before + self._shares[name] * min(1, event.done / event.total)
            self._progress = max(self._progress, round(done * _PROGRESS_UNITS))
            event = event.model_copy(update={"done": self._progress, "total": _PROGRESS_UNITS})
        elif isinstance(event, events.Finding):
            if event.code in _SUPERSEDED or (event.code, event.message) in self._reported:
                return
            self._reported.add((event.code, event.message))
        self._emit(event)

    def _emit(self, event: events.AnyEvent) -> None:
        # The flag stays set only if the listener raises.
        self._listener_failed = True
        self._out.emit(event)
        self._listener_failed = False
