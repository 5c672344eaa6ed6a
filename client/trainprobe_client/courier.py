"""Carrying a spool's batches to the server, each exactly once."""

import json
import logging
import time

from trainprobe_client.errors import ClientError, Refused
from trainprobe_client.protocol import EventBatch, Outcome, Segment
from trainprobe_client.spool import Spool
from trainprobe_client.transport import Transport

log = logging.getLogger(__name__)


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
        while line := self._spool.peek():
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
        self._transport.request("POST", path, body, token=segment.token)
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
