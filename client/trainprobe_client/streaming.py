"""Follow a run's Server-Sent Events, and reconnect when the connection breaks."""

import time
from collections.abc import Iterator

from pydantic import TypeAdapter

from trainprobe_client.transport import Transport, run_path
from trainprobe_common.errors import Unreachable
from trainprobe_common.schemas import ENDED, Run, StreamEvent

# How long to keep reconnecting while the server is down, as it is during an upgrade.
_RECONNECT_SECONDS = 120
# The server sends a keep-alive at least every 15 s.
_READ_TIMEOUT_SECONDS = 45


def stream_events(transport: Transport, run_id: str, after: int) -> Iterator[StreamEvent]:
    """Yield each event after the cursor `after` once, in order, until the run ends."""
    adapter: TypeAdapter[StreamEvent] = TypeAdapter(StreamEvent)
    received_at = time.monotonic()
    while True:
        try:
            for cursor, data in _read_messages(transport, run_id, after):
                received_at = time.monotonic()
                if data:
                    after, event = cursor, adapter.validate_json(data)
                    yield event
            run = Run.model_validate_json(transport.request("GET", run_path(run_id)).content)
            if run.state in ENDED and run.cursor <= after:
                return
        except Unreachable:
            if time.monotonic() - received_at > _RECONNECT_SECONDS:
                raise
        time.sleep(0.25)


def _read_messages(transport: Transport, run_id: str, after: int) -> Iterator[tuple[int, bytes]]:
    """Yield the id and data of each message on one connection. A keep-alive has no data."""
    path, query = run_path(run_id, "/events"), {"after": after}
    with transport.stream(path, params=query, timeout=_READ_TIMEOUT_SECONDS) as response:
        pending = b""
        # `iter_lines` would also split at the Unicode line breaks in users' text.
        for chunk in response.iter_bytes():
            *messages, pending = (pending + chunk).split(b"\n\n")
            for message in messages:
                fields = dict(line.partition(b": ")[::2] for line in message.split(b"\n"))
                yield int(fields.get(b"id", 0)), fields.get(b"data", b"")
