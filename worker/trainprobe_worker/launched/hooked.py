"""From the messages that `trainprobe.hook.channel` sends to a run's events."""

import json
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import TypeAdapter

from trainprobe.failure import Failure
from trainprobe.redaction import Mask
from trainprobe.reporting.events import Finding, Rows
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.metrics import MetricLog
from trainprobe_common import limits
from trainprobe_common.schemas import RELATIVE_STEP, Config, JobEvent

log = logging.getLogger(__name__)
_EVENT: TypeAdapter[JobEvent] = TypeAdapter(JobEvent)


class HookReader:
    """For one process. A message that makes no sense costs only itself."""

    def __init__(self, mask: Mask, *, is_resumed: bool) -> None:
        self.failure: Failure | None = None
        self._mask, self._is_resumed = mask, is_resumed
        # Apart, since each kind of step counts for itself.
        self._logs = {kind: MetricLog(is_resumed=False) for kind in ("own", "relative", "none")}

    def read(self, lines: Iterable[bytes]) -> Iterator[JobEvent]:
        for line in lines:
            try:
                yield from self._events(json.loads(line))
            except (ValueError, KeyError, TypeError) as error:
                log.warning("trainprobe cannot read a message from the command: %s", error)
        for kind, points in self._logs.items():
            for event in points.take():
                event.relative = self._is_resumed and kind != "own"
                yield event

    def _events(self, message: dict[str, Any]) -> Iterator[JobEvent]:
        match message["type"]:
            case "log":
                step = message["step"]
                kind = "none" if step is None else "relative" if message["relative"] else "own"
                self._logs[kind].add(message["values"], step, message["at"])
            case "params":
                yield Config(params=as_settings(self._mask.json(message["values"])))
            case "failure":
                self.failure = self.failure or Failure(cause=self._mask.whole(message["cause"]))
            case _:
                event = _EVENT.validate_python(message)
                if isinstance(event, Finding):
                    event.message = self._mask.whole(event.message)[: limits.CAUSE_CHARACTERS]
                elif isinstance(event, Rows) and message.get("relative") and self._is_resumed:
                    event.numbers[RELATIVE_STEP] = event.numbers.pop("step")
                yield event
