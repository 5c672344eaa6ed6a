"""Submitting, listing and changing runs."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from sqlalchemy.orm import Session

from trainprobe.words import counted
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe_common.schemas import (
    ENDED,
    Changes,
    Grid,
    Launch,
    Name,
    PathText,
    Run,
    RunPage,
    Submission,
)
from trainprobe_server.access import Member, Viewer
from trainprobe_server.api.queueing import Queueing
from trainprobe_server.api.quick_json import as_response
from trainprobe_server.services import Shared
from trainprobe_server.store import models
from trainprobe_server.store.files import pieces
from trainprobe_server.store.jobs import launching, submitting
from trainprobe_server.store.queue import queue
from trainprobe_server.store.runs import deleting, editing, finished, lifecycle, runs, trials
from trainprobe_server.store.table import search

router = APIRouter(tags=["runs"])


def with_queue_place(session: Session, run: models.Run) -> Run:
    """A study has the place of its next trial, while none of them runs."""
    is_conducted = run.kind == "study" and run.state == "running"
    jobs = trials.runs_of(session, run) if is_conducted else [run]
    live = [job for job in jobs if job.state not in ENDED]
    if not live or any(job.state != "queued" for job in live):
        return runs.describe(run)
    places = queue.waiting(session)
    return runs.describe(run, places.get(min(live, key=lambda job: job.created_at).id))


@router.post("/runs", status_code=201)
def submit(submission: Submission, queueing: Queueing) -> Run:
    """Queue a probe. Requests with the same `Idempotency-Key` make one run."""
    return queueing.one(submitting.submit, submission)


@router.post("/grids", status_code=201)
def submit_grid(grid: Grid, queueing: Queueing) -> RunPage:
    """Queue a run for each cell: all of them, or none."""
    key = queueing.idempotency_key
    keys = [key and f"{key}\n{place}" for place in range(len(grid.cells))]  # no header has a "\n"
    made = queueing.several(partial(submitting.submit_grid, grid=grid, keys=keys), keys)
    return RunPage(runs=made, total=len(made))


@router.post("/launches", status_code=201)
def launch(request: Launch, queueing: Queueing) -> Run:
    """Queue a command, such as the real training run."""
    return queueing.one(launching.launch, request)


@router.get("/runs", response_model=RunPage)
def list_runs(query: Annotated[search.RunQuery, Query()], _: Viewer, services: Shared) -> Response:
    """Runs, by default the newest first."""
    with services.database.read() as session:
        return as_response(search.search(session, query))


@router.get("/filters")
def list_filters(_: Viewer, services: Shared) -> search.Choices:
    with services.database.read() as session:
        return search.choices(session)


@router.get("/finished-runs")
def list_finished_runs(
    script: PathText,
    caller: Viewer,
    services: Shared,
    project: Name | None = None,
    commit: Name | None = None,
) -> list[FinishedRun]:
    """The runs of a script that a search for its learning rate may count as evidence."""
    with services.database.read() as session:
        return finished.of_script(
            session, script, owner_id=caller.user.id, project=project, commit=commit
        )


@router.get("/runs/{run_id}")
def get_run(run_id: str, _: Viewer, services: Shared) -> Run:
    with services.database.read() as session:
        return with_queue_place(session, runs.get(session, run_id))


@router.patch("/runs/{run_id}")
def change_run(run_id: str, changes: Changes, caller: Member, services: Shared) -> Run:
    """Rename, tag, note or reorder a run."""
    with services.database.write() as session:
        run = runs.own(session, run_id, caller.user)
        editing.change(run, changes, caller.user)
        return with_queue_place(session, run)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run_id: str, caller: Member, services: Shared) -> None:
    """Delete a run that is not running, and its files, for good."""
    deleting.delete_run(services.database, run_id, caller.user)
    pieces.discard_due(services.database, services.files, run_id)
    services.changed(run_id)


@router.post("/runs/{run_id}/cancel")
def cancel(run_id: str, caller: Member, services: Shared) -> Run:
    """Stop a run and keep what it has found. One that has ended stays as it is.

    A tracked run ends at once. Its process goes on, but is no longer recorded.
    """
    with services.database.write() as session:
        stored = runs.own(session, run_id, caller.user)
        lifecycle.cancel(session, stored)
        run = runs.describe(stored)
    services.changed(run_id)
    return run


@router.post("/cancellations")
def cancel_group(
    group: Annotated[Name, Body(embed=True)], caller: Member, services: Shared
) -> RunPage:
    """Stop a group's unfinished runs, and give them. A member stops only their own."""
    with services.database.write() as session:
        mine, others = runs.unfinished_in(session, group, caller.user)
        for stored in mine:
            lifecycle.cancel(session, stored)
        stopped = list(map(runs.describe, mine))
    for run in stopped:
        services.changed(run.id)
    notes = [f"Left alone: {counted(others, 'run')} of other users."] * bool(others)
    if not (stopped or others):
        notes.append("Every run of this group has ended already.")
    return RunPage(runs=stopped, total=len(stopped), notes=notes)
