"""Send each of a spool's batches to the server exactly once, and report any that are lost."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from trainprobe.failure import Failure
from trainprobe.reporting.events import Finding
from trainprobe.words import counted
from trainprobe_client.sending.batching import coalesce
from trainprobe_client.sending.spool import Spool
from trainprobe_client.transport import Transport
from trainprobe_common.errors import ClientError, Refused, Unreachable
from trainprobe_common.protocol import (
    AttemptOutcome,
    EventBatch,
    Heartbeat,
    Receipt,
    Segment,
    SegmentStart,
)

log = logging.getLogger(__name__)
# Small enough that the joined events stay within the limit on one batch.
_JOINED_BYTES = 200_000
# The server's record of the attempt differs from ours, as after a restore from a backup.
_OUT_OF_SYNC = (401, 404, 409)
_INVALID_BATCH = (413, 422)
_GONE = 410


class Delivery:
    """Sends one spool's batches. If `deliver` raises `ClientError`, it is safe to call again."""

    def __init__(self, transport: Transport, spool: Spool, *, abandoned: bool = False) -> None:
        #: Whether the server has the attempt's last batch.
        self.ended = False
        self.receipt = Receipt(cancel=False)
        #: A message for each range of points that will never reach the server.
        self.losses: list[str] = []
        #: Why the server refused some events, if it did.
        self.refusal: str | None = None
        self._transport, self._spool, self._abandoned = transport, spool, abandoned
        self._attempt = spool.header.attempt
        #: Whether a refused event fails the run. A probe's answer needs all its results.
        self.must_be_whole = isinstance(self._attempt, Segment)
        #: The id that the server gave the run, once it has answered.
        self.run_id: str | None = None
        self._segment: Segment | None = None
        if isinstance(self._attempt, Segment) and not abandoned:
            self._segment = self._attempt.model_copy()
        self._accepted = 0
        self._sent_at = time.monotonic()

    def deliver(self) -> None:
        """Send every waiting batch, and a heartbeat if one is due."""
        try:
            self._deliver()
        except Refused as refusal:
            if refusal.status not in _OUT_OF_SYNC or self._segment is None:
                raise
            self._segment = None
            self._deliver()

    def is_final(self, error: ClientError) -> bool:
        """Return whether retrying is pointless. A user's bad token is not final: it can change."""
        is_job = isinstance(self._attempt, Segment)
        return isinstance(error, Refused) and (is_job or error.status == _GONE)

    def _deliver(self) -> None:
        segment = self._open_segment()
        while lines := self._spool.peek(_JOINED_BYTES):
            batches = [batch for batch in map(_parse_batch, lines) if batch]
            self._send_joined([batch for batch in batches if batch.sequence > segment.sequence])
            for batch in batches:
                if batch.sequence > segment.sequence:
                    self._send(batch)
            self.ended |= any(batch.end for batch in batches)
            self._spool.acknowledge(lines)
        if self.ended or self._spool.is_closed:
            return
        if self._abandoned:
            if unsaved := self._spool.header.unsaved:
                loss = f"The last {counted(unsaved, 'point')} that a process logged "
                self._report_loss(f"{loss}were lost: its disk was full.", segment.sequence + 1)
        elif time.monotonic() - self._sent_at > segment.heartbeat_seconds:
            self._post(segment, "heartbeat", Heartbeat(at=time.time()))

    def _open_segment(self) -> Segment:
        """Return the segment, after asking the server for its position if that is not known."""
        if self._segment is not None:
            return self._segment
        if isinstance(self._attempt, SegmentStart):
            now = {"sent_at": time.time(), "abandoned": self._abandoned}
            response = self._transport.request(
                "POST", "/segments", self._attempt.model_copy(update=now)
            )
            segment = Segment.model_validate_json(response.content)
            if segment.warning:
                log.warning("trainprobe: %s", segment.warning)
        else:
            segment = self._attempt.model_copy()
            self._post(segment, "heartbeat", None)
        if segment.sequence < self._accepted:
            self._spool.rewind()
        self._segment, self.run_id = segment, segment.run_id
        return segment

    def _send_joined(self, batches: list[EventBatch]) -> None:
        """Send several batches in one request, so that a slow server can catch up.

        If the server refuses it, the caller sends them one by one, and only the bad one is lost.
        """
        segment = self._open_segment()
        if len(batches) < 2 or batches[-1].sequence != segment.sequence + len(batches):
            return
        joined = {
            "spans": len(batches),
            "events": coalesce(event for batch in batches for event in batch.events),
            "signal": next((batch.signal for batch in batches if batch.signal), None),
        }
        try:
            self._post(segment, "events", self._with_refusal(batches[-1].model_copy(update=joined)))
        except Refused as refusal:
            if refusal.status not in (*_INVALID_BATCH, _GONE):
                raise

    def _send(self, batch: EventBatch) -> None:
        segment = self._open_segment()
        if batch.sequence > segment.sequence + 1:
            self._report_loss(
                f"Points logged from {_utc(segment.active_at)} to {_utc(batch.at)} were lost: "
                "the server went back to a backup, or the spool was damaged.",
                batch.sequence - 1,
            )
        try:
            self._post(segment, "events", self._with_refusal(batch))
        except Refused as refusal:
            if refusal.status not in _INVALID_BATCH:
                raise
            # A retry would be refused too, and would block every later batch.
            is_first, self.refusal = not self.refusal, f"The server refused some points: {refusal}"
            emptied = batch.model_copy(update={"events": [_loss_finding(self.refusal)] * is_first})
            self._post(segment, "events", self._with_refusal(emptied))
            if is_first:
                self._record_loss(self.refusal)

    def _with_refusal(self, batch: EventBatch) -> EventBatch:
        """Mark the last batch as failed, if a refusal must fail this run."""
        if self.refusal and batch.end and self.must_be_whole:
            failed = AttemptOutcome(state="failed", failure=Failure(cause=self.refusal))
            return batch.model_copy(update={"end": failed})
        return batch

    def _report_loss(self, loss: str, sequence: int) -> None:
        """Send a finding in place of the missing batches, up to and including `sequence`."""
        segment = self._open_segment()
        spans = sequence - segment.sequence
        self._post(
            segment,
            "events",
            EventBatch(sequence=sequence, spans=spans, events=[_loss_finding(loss)]),
        )
        self._record_loss(loss)

    def _record_loss(self, loss: str) -> None:
        self.losses.append(loss)
        if not self._abandoned:
            log.warning("trainprobe: %s", loss)

    def _post(self, segment: Segment, route: str, body: BaseModel | None) -> None:
        path = f"/runs/{segment.run_id}/attempts/{segment.attempt}/{route}"
        try:
            response = self._transport.request("POST", path, body, token=segment.token)
        except Unreachable:
            self._segment = None  # the request may have arrived; reopening will show
            raise
        self.receipt = Receipt.model_validate_json(response.content)
        sent = body.sequence if isinstance(body, EventBatch) else segment.sequence
        segment.sequence = max(sent, self.receipt.sequence)
        self._accepted = max(self._accepted, segment.sequence)
        self._sent_at = time.monotonic()


@dataclass
class SyncResult:
    """The result of sending one run's abandoned spools or files."""

    losses: list[str] = field(default_factory=list)
    #: The error for which the data stays on disk for another try.
    error: ClientError | None = None
    #: The error for which the data was deleted unsent.
    dropped: ClientError | None = None


def send_abandoned(transport: Transport, folder: Path, run_id: str = "*") -> dict[str, SyncResult]:
    """Send the spools that dead processes left for this server. Return the results by run id."""
    results: dict[str, SyncResult] = {}
    for spool in Spool.abandoned(folder, run_id):
        result, is_done = results.setdefault(spool.header.attempt.run_id, SyncResult()), False
        delivery = Delivery(transport, spool, abandoned=True)
        try:
            if spool.header.url not in ("", transport.url):
                raise ClientError(f"It belongs to {spool.header.url}. Set TRAINPROBE_URL to that.")
            delivery.deliver()
            is_done = True
        except ClientError as error:
            if is_done := delivery.is_final(error):
                result.dropped = error
            else:
                result.error = error
        finally:
            result.losses += delivery.losses
            spool.close(delete=is_done)
    return results


def _parse_batch(line: bytes) -> EventBatch | None:
    """Parse a spool's line, or return `None` if a crash cut it short."""
    try:
        return EventBatch.model_validate_json(line)
    except ValidationError:
        return None


def _loss_finding(message: str) -> Finding:
    return Finding(code="points_lost", severity="warning", message=message)


def _utc(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at)) if at else "an unknown time"
