"""Turns the messages that `trainprobe.hook.channel` sends into a run's events."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from trainprobe.failure import Failure
from trainprobe.redaction import Mask
from trainprobe.reporting.events import Finding, Rows
from trainprobe_client.capture.config import as_settings
from trainprobe_client.capture.metrics import MetricLog
from trainprobe_common import limits
from trainprobe_common.protocol import AttemptOutcome
from trainprobe_common.schemas import RELATIVE_STEP, Config, JobEvent

log = logging.getLogger(__name__)
_EVENT: TypeAdapter[JobEvent] = TypeAdapter(JobEvent)
_NO_STEP = (
    "The flags were not applied: no step of a torch.optim.Optimizer was seen. Either the command "
    "took none, as when its checkpoint is already at the end, or it trains in a Python that does "
    "not read PYTHONPATH: under -I or -E, or in another container."
)


@dataclass
class FlagStatus:
    """What a job's processes have reported about applying the flags, such as `--lr`."""

    needs_step: bool = False
    has_stepped: bool = False
    failure: Failure | None = None

    def final_outcome(self, outcome: AttemptOutcome) -> AttemptOutcome:
        """Return the final outcome.

        A flag that was not applied fails the run, whatever its status.
        """
        failure = self.failure
        if outcome.state == "succeeded" and self.needs_step and not self.has_stepped:
            failure = failure or Failure(cause=_NO_STEP)
        is_settled = outcome.state in ("succeeded", "failed")
        return (
            AttemptOutcome(state="failed", failure=failure) if failure and is_settled else outcome
        )


class HookReader:
    """Reads one process's messages. A malformed message is logged and skipped."""

    def __init__(self, mask: Mask, flag_status: FlagStatus, *, is_resumed: bool) -> None:
        self._flag_status = flag_status
        self._mask, self._is_resumed = mask, is_resumed
        # One log for each kind of step, since each is counted separately. Relative steps must come
        # before absolute ones in a series.
        self._logs = {
            kind: MetricLog(is_resumed=False) for kind in ("none", "relative", "absolute")
        }

    def read(self, lines: Iterable[bytes]) -> Iterator[JobEvent]:
        for line in lines:
            try:
                yield from self._events(json.loads(line))
            except (ValueError, KeyError, TypeError) as error:
                log.warning("trainprobe cannot read a message from the command: %s", error)
        for kind, points in self._logs.items():
            for event in points.take():
                event.relative = self._is_resumed and kind != "absolute"
                yield event

    def _events(self, message: dict[str, Any]) -> Iterator[JobEvent]:
        match message["type"]:
            case "log":
                step = message["step"]
                kind = "none" if step is None else "relative" if message["relative"] else "absolute"
                self._logs[kind].add(message["values"], step, message["at"])
            case "params":
                secrets: set[str] = set()
                params = as_settings(self._mask.json(message["values"]), secrets)
                self._mask.add(secrets)
                yield Config(params=params)
            case "secrets":
                self._mask.add(message["values"])
            case "failure":
                failure = Failure(cause=self._mask.apply(message["cause"]))
                self._flag_status.failure = self._flag_status.failure or failure
            case "needs_step":
                self._flag_status.needs_step = True
            case "stepped":
                self._flag_status.has_stepped = True
            case _:
                event = _EVENT.validate_python(message)
                if isinstance(event, Finding):
                    event.message = self._mask.apply(event.message)[: limits.CAUSE_CHARACTERS]
                elif isinstance(event, Rows) and message.get("relative") and self._is_resumed:
                    event.numbers[RELATIVE_STEP] = event.numbers.pop("step")
                yield event
