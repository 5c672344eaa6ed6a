"""What the run is told of its steps."""

import sys
from typing import Any

from .. import channel

LOSS, RATE, _MARKS = "watch/loss", "watch/lr", "guard"


class Record:
    def __init__(self, *, relative: bool) -> None:
        #: With no count from a checkpoint, a further attempt's steps follow those of the last.
        self._relative, self._is_on = relative, channel.is_reporting()

    def log(self, step: int, values: dict[str, Any]) -> None:
        if self._is_on:
            channel.log_copies(values, step, self._relative)

    def event(self, event: dict[str, Any]) -> None:
        channel.send(event | {"relative": self._relative})

    def mark(self, step: int, loss: float, label: str) -> None:
        """A dot on the loss's chart."""
        numbers, text = {"step": [step], "loss": [loss]}, {"event": [label]}
        self.event({"type": "rows", "series": _MARKS, "numbers": numbers, "text": text})
        traces = [
            {"series": LOSS, "x": "step", "y": "value", "label": "loss"},
            {"series": _MARKS, "x": "step", "y": "loss", "split": "event", "style": "dots"},
        ]
        axes = {"x": {"title": "step"}, "y": {"title": "", "clip_divergence": True}}
        self.event(
            {"type": "chart", "name": LOSS, "chart": {"title": LOSS, "traces": traces, **axes}}
        )


def warn(code: str, message: str) -> None:
    """On the run's page, and in the terminal, since there may be no server."""
    if channel.is_reporting():
        print(f"trainprobe: {message}", file=sys.stderr, flush=True)
        channel.finding("warning", code, message)
