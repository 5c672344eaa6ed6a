"""One attempt's line to the server: numbered batches of events, and heartbeats."""

import logging
import threading
import time
from collections import deque

from trainprobe.failure import Failure
from trainprobe_client.batching import coalesce, take_batch
from trainprobe_client.transport import Transport
from trainprobe_common import limits
from trainprobe_common.credentials import Credentials
from trainprobe_common.errors import Refused, Unreachable
from trainprobe_common.protocol import Assignment, EventBatch, Outcome, Receipt
from trainprobe_common.schemas import JobEvent

log = logging.getLogger(__name__)
# The attempt is over for the server: superseded, ended or deleted.
_GONE = (401, 404, 409)


class Uplink:
    """Sends from a thread, and keeps trying, so that a server's absence never stops a job."""

    def __init__(self, url: str, assignment: Assignment, flush_seconds: float) -> None:
        self.cancel_requested = self.release_requested = False
        self.superseded = False
        #: Why the server would not take the job's events, if it would not.
        self.refusal: str | None = None
        self._transport = Transport(Credentials(url, assignment.token), timeout=10, retries=0)
        self._path = f"/runs/{assignment.run_id}/attempts/{assignment.attempt}"
        self._heartbeat_seconds, self._flush_seconds = assignment.heartbeat_seconds, flush_seconds
        self._pending: deque[JobEvent] = deque()
        self._outcome: Outcome | None = None
        self._sequence = 0
        self._news, self._ending = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="uplink", daemon=True)
        self._thread.start()

    def send(self, event: JobEvent) -> None:
        self._pending.append(event)
        self._news.set()

    def end(self, outcome: Outcome) -> None:
        if failure := outcome.failure:
            failure.cause = failure.cause[: limits.CAUSE_CHARACTERS]
            failure.traceback = failure.traceback[-limits.TRACEBACK_CHARACTERS :]
        self._outcome = outcome
        self._ending.set()
        self._news.set()

    def wait(self, timeout: float) -> bool:
        """Whether the server has everything now, or wants no more."""
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        began = time.monotonic()
        try:
            while not self.superseded:
                self._news.wait(self._heartbeat_seconds)
                self._news.clear()
                outcome = self._outcome  # read first: every event was sent before it was set
                if not self._flush() and not outcome:
                    self._post("heartbeat", None)
                if outcome:
                    if self.refusal:
                        outcome = Outcome(state="failed", failure=Failure(cause=self.refusal))
                    self._post("events", EventBatch(sequence=self._sequence + 1, end=outcome))
                    return
                # Someone is waiting for the first points, so the pause starts short.
                self._ending.wait(min(self._flush_seconds, (time.monotonic() - began) / 10))
        finally:
            self._transport.close()

    def _flush(self) -> bool:
        events = deque(self._pending.popleft() for _ in range(len(self._pending)))
        sent = False
        while events and not (self.superseded or self.refusal):
            batch = EventBatch(sequence=self._sequence + 1, events=coalesce(take_batch(events)))
            if sent := self._post("events", batch):
                self._sequence += 1
        return sent

    def _post(self, route: str, batch: EventBatch | None) -> bool:
        warned = False
        while not self.superseded:
            try:
                answer = self._transport.request("POST", f"{self._path}/{route}", batch)
            except Unreachable as error:
                if not warned:
                    log.warning("%s The job goes on, and its events are kept.", error)
                warned = True
                time.sleep(min(1, self._heartbeat_seconds))
            except Refused as refusal:
                self.superseded = refusal.status in _GONE
                self.refusal = f"The server refused the job's results: {refusal}"
                break
            else:
                receipt = Receipt.model_validate_json(answer.content)
                self.cancel_requested, self.release_requested = receipt.cancel, receipt.release
                return True
        return False
