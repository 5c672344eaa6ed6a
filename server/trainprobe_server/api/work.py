"""The routes that workers and tracked processes call."""

from typing import Annotated

from fastapi import APIRouter, Path, Response

from trainprobe_common.protocol import (
    Assignment,
    Claim,
    EventBatch,
    Heartbeat,
    Receipt,
    Segment,
    SegmentStart,
)
from trainprobe_server.access import AttemptSecret, Member, Worker
from trainprobe_server.api.quick_json import QuickJsonRoute, as_response
from trainprobe_server.services import Shared
from trainprobe_server.store.jobs import attempts
from trainprobe_server.store.queue import dispatch
from trainprobe_server.store.runs import leases
from trainprobe_server.store.tracking import segments

router = APIRouter(tags=["reporting"], route_class=QuickJsonRoute)
Number = Annotated[int, Path(ge=1, lt=2**31)]
_PAGES_WORTH_FREEING = 25


@router.post("/claims", response_model=Assignment, responses={204: {"description": "No run waits"}})
def claim(request: Claim, caller: Worker, services: Shared) -> Assignment | Response:
    """Take the next run that this slot can run, with a lease on it."""
    with services.database.write() as session:
        assignment = dispatch.claim(session, caller, request, services.settings)
    if assignment is None:
        return Response(status_code=204)
    services.changed(assignment.run_id)
    return assignment


@router.post("/segments")
def open_segment(start: SegmentStart, caller: Member, services: Shared) -> Segment:
    """Begin or resume a tracked run. The segment then writes as an attempt does."""
    with services.database.write() as session:
        segment = segments.open_segment(session, caller, start, services.settings)
    services.changed(segment.run_id)
    return segment


@router.post("/runs/{run_id}/attempts/{number}/heartbeat")
def heartbeat(
    run_id: str,
    number: Number,
    secret: AttemptSecret,
    services: Shared,
    beat: Heartbeat | None = None,
) -> Receipt:
    """Renew the lease. A 409 means that the attempt is over."""
    with services.database.write() as session:
        run, attempt = leases.authenticate(session, secret, run_id, number)
        attempts.heartbeat(session, run, attempt, beat.at if beat else None, services.settings)
        return attempts.receipt(session, run, attempt)


@router.post("/runs/{run_id}/attempts/{number}/events", response_model=Receipt)
def write_events(
    run_id: str, number: Number, batch: EventBatch, secret: AttemptSecret, services: Shared
) -> Response:
    """Append events, renew the lease and, with `end`, close the attempt."""
    with services.database.write() as session:
        run, attempt = leases.authenticate(session, secret, run_id, number)
        appended = attempts.write(session, run, attempt, batch, services.settings)
        receipt = attempts.receipt(session, run, attempt)
    if batch.end:
        services.changed(run_id, may_wait=run.state == "queued" or run.slots > 1)
        services.database.free_space(least_pages=_PAGES_WORTH_FREEING)  # pending points left them
    else:
        services.broadcaster.publish(run_id, appended.messages)
    return as_response(receipt)
