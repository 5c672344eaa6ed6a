"""Carrying a spool's batches to the server, each exactly once, and saying what could not be."""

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
    EventBatch,
    Heartbeat,
    Outcome,
    Receipt,
    Segment,
    SegmentStart,
)

log = logging.getLogger(__name__)
# Few enough that their events cannot pass the limit on a batch.
_JOINED_BYTES = 200_000
# The server does not know the attempt as this process does, as after a restore from a backup.
_OUT_OF_STEP = (401, 404, 409)
_UNACCEPTABLE = (413, 422)
_GONE = 410


class Delivery:
    """`deliver` raises `ClientError`, and may then simply be called again."""

    def __init__(self, transport: Transport, spool: Spool, *, abandoned: bool = False) -> None:
        #: Whether the server has the attempt's last batch.
        self.ended = False
        self.receipt = Receipt(cancel=False)
        #: A sentence for each stretch of points that the server will never have.
        self.losses: list[str] = []
        #: Why the server would not take some events, if it would not.
        self.refusal: str | None = None
        self._transport, self._spool, self._abandoned = transport, spool, abandoned
        self._attempt = spool.header.attempt
        #: A probe's answer cannot be trusted without all its results, so a refusal fails it.
        self.must_be_whole = isinstance(self._attempt, Segment)
        #: What the server calls the run, once it has answered.
        self.run_id: str | None = None
        self._segment: Segment | None = None
        if isinstance(self._attempt, Segment) and not abandoned:
            self._segment = self._attempt.model_copy()
        self._accepted = 0
        self._spoke_at = time.monotonic()

    def deliver(self) -> None:
        """Send all that waits; or a heartbeat, if one is due."""
        try:
            self._deliver()
        except Refused as refusal:
            if refusal.status not in _OUT_OF_STEP or self._segment is None:
                raise
            self._segment = None
            self._deliver()

    def is_final(self, error: ClientError) -> bool:
        """Whether the server will never want what is left. A user's token can be replaced."""
        is_job = isinstance(self._attempt, Segment)
        return isinstance(error, Refused) and (is_job or error.status == _GONE)

    def _deliver(self) -> None:
        segment = self._opened()
        while lines := self._spool.peek(_JOINED_BYTES):
            batches = [batch for batch in map(_parsed, lines) if batch]
            self._send_joined([batch for batch in batches if batch.sequence > segment.sequence])
            for batch in batches:
                if batch.sequence > segment.sequence:
                    self._send(batch)
            self.ended |= any(batch.end for batch in batches)
            self._spool.done_with(lines)
        if self.ended or self._spool.is_closed:
            return
        if self._abandoned:
            if unsaved := self._spool.header.unsaved:
                loss = f"The last {counted(unsaved, 'point')} that a process logged "
                self._note_loss(f"{loss}were lost: its disk was full.", segment.sequence + 1)
        elif time.monotonic() - self._spoke_at > segment.heartbeat_seconds:
            self._post(segment, "heartbeat", Heartbeat(at=time.time()))

    def _opened(self) -> Segment:
        if self._segment is not None:
            return self._segment
        if isinstance(self._attempt, SegmentStart):
            now = {"sent_at": time.time(), "abandoned": self._abandoned}
            answer = self._transport.request(
                "POST", "/segments", self._attempt.model_copy(update=now)
            )
            segment = Segment.model_validate_json(answer.content)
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
        """One request for many batches, or a slow server would fall ever further behind.

        If that is refused, they are left to go one by one, so that only the bad one is lost.
        """
        segment = self._opened()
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
            if refusal.status not in (*_UNACCEPTABLE, _GONE):
                raise

    def _send(self, batch: EventBatch) -> None:
        segment = self._opened()
        if batch.sequence > segment.sequence + 1:
            self._note_loss(
                f"Points logged from {_when(segment.active_at)} to {_when(batch.at)} were lost: "
                "the server went back to a backup, or the spool was damaged.",
                batch.sequence - 1,
            )
        try:
            self._post(segment, "events", self._with_refusal(batch))
        except Refused as refusal:
            if refusal.status not in _UNACCEPTABLE:
                raise
            # It would be refused for ever, and hold up all that follows.
            is_news, self.refusal = not self.refusal, f"The server refused some points: {refusal}"
            emptied = batch.model_copy(update={"events": [_lost(self.refusal)] * is_news})
            self._post(segment, "events", self._with_refusal(emptied))
            if is_news:
                self._remember(self.refusal)

    def _with_refusal(self, batch: EventBatch) -> EventBatch:
        if self.refusal and batch.end and self.must_be_whole:
            failed = Outcome(state="failed", failure=Failure(cause=self.refusal))
            return batch.model_copy(update={"end": failed})
        return batch

    def _note_loss(self, loss: str, sequence: int) -> None:
        """A finding stands in for the missing batches, up to this one."""
        segment = self._opened()
        spans = sequence - segment.sequence
        self._post(
            segment, "events", EventBatch(sequence=sequence, spans=spans, events=[_lost(loss)])
        )
        self._remember(loss)

    def _remember(self, loss: str) -> None:
        self.losses.append(loss)
        if not self._abandoned:
            log.warning("trainprobe: %s", loss)

    def _post(self, segment: Segment, route: str, body: BaseModel | None) -> None:
        path = f"/runs/{segment.run_id}/attempts/{segment.attempt}/{route}"
        try:
            answer = self._transport.request("POST", path, body, token=segment.token)
        except Unreachable:
            self._segment = None  # it may have arrived, and opening again tells
            raise
        self.receipt = Receipt.model_validate_json(answer.content)
        sent = body.sequence if isinstance(body, EventBatch) else segment.sequence
        segment.sequence = self._accepted_up_to(sent)
        self._spoke_at = time.monotonic()

    def _accepted_up_to(self, sent: int) -> int:
        sequence = max(sent, self.receipt.sequence)
        self._accepted = max(self._accepted, sequence)
        return sequence


@dataclass
class Synced:
    """What became of one run's abandoned spools."""

    losses: list[str] = field(default_factory=list)
    #: Why one is kept for another try.
    error: ClientError | None = None
    #: Why one is no longer wanted.
    dropped: ClientError | None = None


def send_abandoned(transport: Transport, folder: Path, run_id: str = "*") -> dict[str, Synced]:
    """Send what dead processes left for this server. Gives the result by the run's id."""
    results: dict[str, Synced] = {}
    for spool in Spool.abandoned(folder, run_id):
        result, is_done = results.setdefault(spool.header.attempt.run_id, Synced()), False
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


def _parsed(line: bytes) -> EventBatch | None:
    """A line that a crash cut short is no batch."""
    try:
        return EventBatch.model_validate_json(line)
    except ValidationError:
        return None


def _lost(message: str) -> Finding:
    return Finding(code="points_lost", severity="warning", message=message)


def _when(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(at)) if at else "an unknown time"
