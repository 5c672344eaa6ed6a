"""Carrying a spool's batches to the server, each exactly once."""

import json
import logging
import time

from pydantic import ValidationError

from trainprobe_client.batching import coalesce
from trainprobe_client.spool import Spool
from trainprobe_client.transport import Transport
from trainprobe_common.errors import ClientError, Refused, Unreachable
from trainprobe_common.protocol import EventBatch, Outcome, Segment

log = logging.getLogger(__name__)
# Few enough that their events cannot pass the limit on a batch.
_JOINED_BYTES = 200_000


class Courier:
    """Its methods raise `ClientError`, and may then simply be called again."""

    def __init__(self, transport: Transport, spool: Spool) -> None:
        #: Whether the server has the segment's last batch.
        self.ended = False
        self._transport, self._spool = transport, spool
        self._segment: Segment | None = None
        self._spoke_at = time.monotonic()

    def deliver(self) -> None:
        """Send all that waits; or a heartbeat, if one is due."""
        segment = self._opened()
        while lines := self._spool.peek(_JOINED_BYTES):
            if len(lines) > 1:
                self._send_joined(lines)
            for line in lines:
                batch = json.loads(line)
                if batch["sequence"] > segment.sequence:
                    self._send(line, batch["sequence"], batch["end"])
                    segment.sequence = batch["sequence"]
                self._spool.done_with(line)
                self.ended = batch["end"] is not None
        if not self.ended and time.monotonic() - self._spoke_at > segment.heartbeat_seconds:
            self._post("heartbeat", None)

    def close_as_lost(self) -> None:
        """For a process that died before it could say how it ended."""
        last = EventBatch(sequence=self._opened().sequence + 1, end=Outcome(state="released"))
        self._post("events", last)

    def _opened(self) -> Segment:
        if self._segment is None:
            answer = self._transport.request("POST", "/segments", self._spool.header.start)
            self._segment = Segment.model_validate_json(answer.content)
        return self._segment

    def _send_joined(self, lines: list[bytes]) -> None:
        """One request for many batches, or a slow server would fall ever further behind.

        If that is refused, they are left to go one by one, so that only the bad one is lost.
        """
        segment = self._opened()
        try:
            batches = map(EventBatch.model_validate_json, lines)
            if unsent := [batch for batch in batches if batch.sequence > segment.sequence]:
                last, events = unsent[-1], coalesce(e for batch in unsent for e in batch.events)
                last.spans, last.events = len(unsent), events
                self._post("events", last)
                segment.sequence = last.sequence
        except (Refused, ValidationError):
            return

    def _send(self, line: bytes, sequence: int, end: Outcome | None) -> None:
        try:
            self._post("events", line)
        except Refused as refusal:
            if refusal.status not in (413, 422):
                raise
            # It would be refused for ever, and hold up all that follows.
            log.warning("trainprobe's server refused some points: %s", refusal)
            self._post("events", EventBatch(sequence=sequence, end=end))

    def _post(self, route: str, body: EventBatch | bytes | None) -> None:
        segment = self._opened()
        path = f"/runs/{self._spool.header.start.run_id}/attempts/{segment.attempt}/{route}"
        try:
            self._transport.request("POST", path, body, token=segment.token)
        except Unreachable:
            # It may have arrived. Opening again tells, and voids the token of one still on its way.
            self._segment = None
            raise
        self._spoke_at = time.monotonic()


def send_abandoned(transport: Transport, run_id: str = "*") -> dict[str, ClientError | None]:
    """Send what dead processes left for this server. Gives each run's id, and any error."""
    outcomes: dict[str, ClientError | None] = {}
    for spool in Spool.abandoned(run_id):
        sent, run = False, spool.header.start.run_id
        try:
            if spool.header.url != transport.url:
                raise ClientError(f"It belongs to {spool.header.url}. Set TRAINPROBE_URL to that.")
            courier = Courier(transport, spool)
            courier.deliver()
            if not courier.ended:
                courier.close_as_lost()
            sent = True
            outcomes.setdefault(run, None)
        except ClientError as error:
            outcomes[run] = error
        finally:
            spool.close(delete=sent)
    return outcomes
