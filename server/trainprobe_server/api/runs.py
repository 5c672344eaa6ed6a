"""Submitting, listing and changing runs."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from sqlalchemy.orm import Session

from trainprobe.words import counted
from trainprobe.workloads.finished_run import FinishedRun
from trainprobe_common.schemas import (
    ENDED,
    Grid,
    Launch,
    Name,
    PathText,
    Run,
    RunChanges,
    RunPage,
    Submission,
)
from trainprobe_server.access import Member, Viewer
from trainprobe_server.api.fast_json import as_response
from trainprobe_server.api.queueing import Queueing
from trainprobe_server.services import ServicesDep
from trainprobe_server.store import models
from trainprobe_server.store.files import pieces
from trainprobe_server.store.jobs import launching, submitting
from trainprobe_server.store.queue import queue
from trainprobe_server.store.runs import deleting, editing, finished, lifecycle, runs, trials
from trainprobe_server.store.table import search

router = APIRouter(tags=["runs"])


def describe_with_queue_place(session: Session, run: models.Run) -> Run:
    """Describe a run, with its place in the queue if it is waiting.

    A study with no running trial has the place of its next trial.
    """
    is_running_study = run.kind == "study" and run.state == "running"
    jobs = trials.runs_of(session, run) if is_running_study else [run]
    live = [job for job in jobs if job.state not in ENDED]
    if not live or any(job.state != "queued" for job in live):
        return runs.describe(run)
    places = queue.waiting(session)
    return runs.describe(run, places.get(min(live, key=lambda job: job.created_at).id))


@router.post("/runs", status_code=201)
def submit(submission: Submission, queueing: Queueing) -> Run:
    """Queue a probe. Requests with the same `Idempotency-Key` create only one run."""
    return queueing.one(submitting.submit, submission)


@router.post("/grids", status_code=201)
def submit_grid(grid: Grid, queueing: Queueing) -> RunPage:
    """Queue a run for each cell of a grid. If one cannot be queued, none is."""
    key = queueing.idempotency_key
    keys = [key and f"{key}\n{place}" for place in range(len(grid.cells))]  # no header has a "\n"
    made = queueing.several(partial(submitting.submit_grid, grid=grid, keys=keys), keys)
    return RunPage(runs=made, total=len(made))


@router.post("/launches", status_code=201)
def launch(request: Launch, queueing: Queueing) -> Run:
    """Queue a command, such as the real training run."""
    return queueing.one(launching.launch, request)


@router.get("/runs", response_model=RunPage)
def list_runs(
    query: Annotated[search.RunQuery, Query()], _: Viewer, services: ServicesDep
) -> Response:
    """List the runs that match, by default the newest first."""
    with services.database.read() as session:
        return as_response(search.search(session, query))


@router.get("/filters")
def list_filters(_: Viewer, services: ServicesDep) -> search.FilterChoices:
    """List the projects, owners, probes and tags that runs can be filtered by."""
    with services.database.read() as session:
        return search.choices(session)


@router.get("/finished-runs")
def list_finished_runs(
    script: PathText,
    code_digest: Name,
    caller: Viewer,
    services: ServicesDep,
    project: Name | None = None,
) -> list[FinishedRun]:
    """List the finished runs of a script that a learning rate search may use as evidence."""
    with services.database.read() as session:
        return finished.of_script(
            session, script, owner_id=caller.user.id, project=project, code_digest=code_digest
        )


@router.get("/runs/{run_id}")
def get_run(run_id: str, _: Viewer, services: ServicesDep) -> Run:
    """Get a run's state, labels and summary."""
    with services.database.read() as session:
        return describe_with_queue_place(session, runs.get(session, run_id))


@router.patch("/runs/{run_id}")
def change_run(run_id: str, changes: RunChanges, caller: Member, services: ServicesDep) -> Run:
    """Change a run's name, project, note, tags or priority."""
    with services.database.write() as session:
        run = runs.lock_for_user(session, run_id, caller.user)
        editing.change(run, changes, caller.user)
        return describe_with_queue_place(session, run)


@router.delete("/runs/{run_id}", status_code=204)
def delete_run(run_id: str, caller: Member, services: ServicesDep) -> None:
    """Permanently delete a run and its files. A running run must be cancelled first."""
    deleting.delete_run(services.database, run_id, caller.user)
    pieces.discard_due(services.database, services.files, run_id)
    services.changed(run_id)


@router.post("/runs/{run_id}/cancel")
def cancel(run_id: str, caller: Member, services: ServicesDep) -> Run:
    """Stop a run and keep its results so far. A run that has ended is not changed.

    A tracked run ends at once. Its process keeps running, but is no longer recorded.
    """
    with services.database.write() as session:
        stored = runs.lock_for_user(session, run_id, caller.user)
        lifecycle.cancel(session, stored)
        run = runs.describe(stored)
    services.changed(run_id)
    return run


@router.post("/cancellations")
def cancel_group(
    group: Annotated[Name, Body(embed=True)], caller: Member, services: ServicesDep
) -> RunPage:
    """Cancel a group's unfinished runs, and return them. A member cancels only their own."""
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
