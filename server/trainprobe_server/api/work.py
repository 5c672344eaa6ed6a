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
from trainprobe_server.api.fast_json import FastJsonRoute, as_response
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.jobs import attempts
from trainprobe_server.store.queue import dispatch
from trainprobe_server.store.runs import leases
from trainprobe_server.store.tracking import segments

router = APIRouter(tags=["reporting"], route_class=FastJsonRoute)
Number = Annotated[int, Path(ge=1, lt=2**31)]
_PAGES_WORTH_FREEING = 25


@router.post(
    "/claims", response_model=Assignment, responses={204: {"description": "No queued run fits"}}
)
def claim(request: Claim, caller: Worker, services: ServicesDep) -> Assignment | Response:
    """Take the next run that this slot can run, and get a lease on it."""
    with services.database.write() as session:
        assignment = dispatch.claim(session, caller, request, services.settings)
    if assignment is None:
        return Response(status_code=204)
    services.changed(assignment.run_id)
    return assignment


@router.post("/segments")
def open_segment(start: SegmentStart, caller: Member, services: ServicesDep) -> Segment:
    """Start or resume a tracked run. The segment then uses the routes of an attempt."""
    with services.database.write() as session:
        segment = segments.open_segment(session, caller, start, services.settings)
    services.changed(segment.run_id)
    return segment


@router.post("/runs/{run_id}/attempts/{number}/heartbeat")
def heartbeat(
    run_id: str,
    number: Number,
    secret: AttemptSecret,
    services: ServicesDep,
    beat: Heartbeat | None = None,
) -> Receipt:
    """Renew the attempt's lease. A 409 means that the attempt is over."""
    with services.database.write() as session:
        run, attempt = leases.authenticate(session, secret, run_id, number)
        attempts.heartbeat(session, run, attempt, beat.at if beat else None, services.settings)
        return attempts.receipt(session, run, attempt)


@router.post("/runs/{run_id}/attempts/{number}/events", response_model=Receipt)
def write_events(
    run_id: str, number: Number, batch: EventBatch, secret: AttemptSecret, services: ServicesDep
) -> Response:
    """Append events, renew the lease and, with `end`, close the attempt."""
    with services.database.write() as session:
        run, attempt = leases.authenticate(session, secret, run_id, number)
        appended = attempts.write(session, run, attempt, batch, services.settings)
        receipt = attempts.receipt(session, run, attempt)
    if batch.end:
        services.changed(run_id, may_be_queued=run.state == "queued" or run.slots > 1)
        # The attempt's pending points have been compacted.
        services.database.free_space(min_pages=_PAGES_WORTH_FREEING)
    else:
        services.broadcaster.publish(run_id, appended.messages)
    return as_response(receipt)
