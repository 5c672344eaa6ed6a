"""A run's events as they happen."""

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
from trainprobe_server.services import Services, Shared
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import runs
from trainprobe_server.store.series import replay

router = APIRouter(tags=["results"])


def _existing(run_id: str, _: Viewer, services: Shared) -> str:
    """Once the stream has begun it is too late for a 401 or a 404."""
    with services.database.read() as session:
        return runs.get(session, run_id).id


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def stream_events(
    run_id: Annotated[str, Depends(_existing)],
    caller: Viewer,
    services: Shared,
    after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
) -> AsyncIterable[ServerSentEvent]:
    """Server-Sent Events, from `Last-Event-ID` or else `after`, until the run has ended."""
    start = after if last_event_id is None else last_event_id
    with services.broadcaster.subscribe(run_id, start, caller.id) as reader:
        while not (services.broadcaster.closing or reader.revoked):
            reader.news.clear()
            events, reader.fresh, ended = reader.fresh, [], False
            if reader.behind and not events:
                reader.behind = False
                with suppress(SQLAlchemyError):  # it is woken when the database is back
                    events, has_more, ended = await run_in_threadpool(
                        _read, services, run_id, reader.cursor
                    )
                    reader.behind |= has_more
            if events:
                reader.cursor = events[-1][0]
                # What was published during the read may be among what was read.
                reader.fresh = [event for event in reader.fresh if event[0] > reader.cursor]
            for cursor, data in events:
                yield ServerSentEvent(id=str(cursor), raw_data=data)
            if ended:
                return
            if not (reader.behind or reader.fresh):
                await reader.news.wait()


def _read(services: Services, run_id: str, cursor: int) -> tuple[list[replay.Message], bool, bool]:
    """Some events; whether there are more; and whether they are the last that will come."""
    with services.database.read() as session:
        run = session.execute(select(Run.state, Run.cursor).where(Run.id == run_id)).first()
        events = replay.read_after(session, run_id, cursor)
    has_more = bool(run and events and events[-1][0] < run.cursor)
    return events, has_more, not has_more and (run is None or run.state in ENDED)
