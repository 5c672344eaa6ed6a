"""A run's events as a live stream."""

from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from trainprobe_common.schemas import ENDED
from trainprobe_server.access import Viewer
from trainprobe_server.services import Services, ServicesDep
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import runs
from trainprobe_server.store.series import replay

router = APIRouter(tags=["results"])


def _existing_run_id(run_id: str, _: Viewer, services: ServicesDep) -> str:
    """Check access and that the run exists first: a stream cannot become a 401 or a 404."""
    with services.database.read() as session:
        return runs.get(session, run_id).id


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def stream_events(
    run_id: Annotated[str, Depends(_existing_run_id)],
    caller: Viewer,
    services: ServicesDep,
    after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
) -> AsyncIterable[ServerSentEvent]:
    """Stream a run's events as Server-Sent Events, until the run ends.

    The stream starts after the event `Last-Event-ID`, or else after the event `after`.
    """
    start = after if last_event_id is None else last_event_id
    with services.broadcaster.subscribe(run_id, start, caller.id) as subscription:
        while not (services.broadcaster.closing or subscription.revoked):
            subscription.news.clear()
            events, subscription.fresh, ended = subscription.fresh, [], False
            if subscription.behind and not events:
                subscription.behind = False
                with suppress(SQLAlchemyError):  # the stream is woken when the database is back
                    events, has_more, ended = await run_in_threadpool(
                        _read, services, run_id, subscription.cursor
                    )
                    subscription.behind |= has_more
            if events:
                subscription.cursor = events[-1][0]
                # Events that were published during the read may have been read too.
                subscription.fresh = [
                    event for event in subscription.fresh if event[0] > subscription.cursor
                ]
            for cursor, data in events:
                yield ServerSentEvent(id=str(cursor), raw_data=data)
            if ended:
                return
            if not (subscription.behind or subscription.fresh):
                await subscription.news.wait()


def _read(services: Services, run_id: str, cursor: int) -> tuple[list[replay.Message], bool, bool]:
    """Return the next events, whether more are stored, and whether the stream has ended."""
    with services.database.read() as session:
        run = session.execute(select(Run.state, Run.cursor).where(Run.id == run_id)).first()
        events = replay.read_after(session, run_id, cursor)
    has_more = bool(run and events and events[-1][0] < run.cursor)
    return events, has_more, not has_more and (run is None or run.state in ENDED)
