"""Logging each step's values, and the guard's events, to the tracked run."""

import sys
from typing import Any

from .. import channel

LOSS_METRIC, LR_METRIC, _MARKS = "watch/loss", "watch/lr", "guard"


class StepLog:
    def __init__(self, *, relative: bool) -> None:
        #: With no step count from a checkpoint, a new attempt's steps follow the last attempt's.
        self._relative, self._is_on = relative, channel.is_reporting()

    def log(self, step: int, values: dict[str, Any]) -> None:
        if self._is_on:
            channel.log_copies(values, step, self._relative)

    def event(self, event: dict[str, Any]) -> None:
        channel.send(event | {"relative": self._relative})

    def mark(self, step: int, loss: float, label: str) -> None:
        """Draw a labelled dot on the loss chart."""
        numbers, text = {"step": [step], "loss": [loss]}, {"event": [label]}
        self.event({"type": "rows", "series": _MARKS, "numbers": numbers, "text": text})
        traces = [
            {"series": LOSS_METRIC, "x": "step", "y": "value", "label": "loss"},
            {"series": _MARKS, "x": "step", "y": "loss", "split": "event", "style": "dots"},
        ]
        axes = {"x": {"title": "step"}, "y": {"title": "", "clip_divergence": True}}
        self.event(
            {
                "type": "chart",
                "name": LOSS_METRIC,
                "chart": {"title": LOSS_METRIC, "traces": traces, **axes},
            }
        )


def warn(code: str, message: str) -> None:
    """Report a warning on the run's page, and print it too, since there may be no server."""
    if channel.is_reporting():
        print(f"trainprobe: {message}", file=sys.stderr, flush=True)
        channel.report_finding("warning", code, message)
