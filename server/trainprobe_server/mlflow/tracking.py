"""MLflow's routes for experiments and runs."""

import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.concurrency import run_in_threadpool

from trainprobe_server.access import Bearer, Member, Roles, Viewer, identify
from trainprobe_server.api.streaming import streamed_response
from trainprobe_server.mlflow import experiments, messages, reading, searching, writing
from trainprobe_server.mlflow.messages import LogBatch
from trainprobe_server.mlflow.routing import MlflowRoute, json_response, page
from trainprobe_server.services import Services, ServicesDep
from trainprobe_server.store.models import Run
from trainprobe_server.store.runs import metrics, runs
from trainprobe_server.store.tracking import mlflow_tags

router = APIRouter(prefix="/api/2.0/mlflow", route_class=MlflowRoute, include_in_schema=False)


async def _logger(
    request: Request, bearer: Bearer, services: ServicesDep
) -> Callable[[LogBatch], Response]:
    """Return a function that logs a batch.

    MLflow's client blocks on each call, so one transaction both authenticates and writes.
    """

    def log(batch: LogBatch) -> Response:
        with services.database.write() as session:
            caller = Roles("admin", "member").admit(identify(session, request, bearer))
            appended = writing.log(
                session, writing.lock_for_user(session, batch.run_id, caller.user), batch
            )
        services.broadcaster.publish(batch.run_id, appended.messages)
        return json_response({})

    return log


async def _sender(request: Request) -> writing.Sender:
    address = request.client.host if request.client else ""
    return writing.Sender(address, request.headers.get("user-agent", ""), time.time())


Log = Annotated[Callable[[LogBatch], Response], Depends(_logger)]


@router.post("/runs/log-batch")
async def log_batch(batch: LogBatch, log: Log) -> Response:
    return await run_in_threadpool(log, batch)


@router.post("/runs/log-metric")
async def log_metric(one: messages.LogMetric, log: Log) -> Response:
    point = messages.Point(key=one.key, value=one.value, timestamp=one.timestamp, step=one.step)
    return await run_in_threadpool(log, LogBatch(run_id=one.run_id, metrics=[point]))


@router.post("/runs/log-parameter")
async def log_parameter(one: messages.LogPair, log: Log) -> Response:
    return await run_in_threadpool(log, LogBatch(run_id=one.run_id, params=[one]))


@router.post("/runs/set-tag")
async def set_tag(one: messages.LogPair, log: Log) -> Response:
    return await run_in_threadpool(log, LogBatch(run_id=one.run_id, tags=[one]))


@router.post("/runs/delete-tag")
def delete_tag(one: messages.LogPair, caller: Member, services: ServicesDep) -> Response:
    with services.database.write() as session:
        mlflow_tags.remove(writing.lock_for_user(session, one.run_id, caller.user), one.key)
    return json_response({})


@router.post("/runs/create")
def create_run(
    sender: Annotated[writing.Sender, Depends(_sender)],
    new: messages.CreateRun,
    caller: Member,
    services: ServicesDep,
) -> Response:
    with services.database.write() as session:
        run = writing.create(session, caller.user, new, sender)
        [described] = reading.describe(session, [run.id])
    services.changed(run.id)
    return json_response({"run": described})


@router.post("/runs/update")
def update_run(change: messages.UpdateRun, caller: Member, services: ServicesDep) -> Response:
    with services.database.write() as session:
        run = writing.lock_for_user(session, change.run_id, caller.user)
        writing.update(session, run, change)
        session.flush()
        info = reading.info(run)
    services.changed(run.id)
    return json_response({"run_info": info})


@router.get("/runs/get")
def get_run(run_id: str, _: Viewer, services: ServicesDep) -> Response:
    _refresh_summaries(services, Run.id == (run_id if run_id.isalnum() else ""))
    with services.database.read() as session:
        [described] = reading.describe(session, [runs.get(session, run_id).id])
    return json_response({"run": described})


@router.get("/metrics/get-history")
def get_history(
    wanted: Annotated[messages.GetHistory, Query()], _: Viewer, services: ServicesDep
) -> Response:
    def write(session: Session) -> Iterator[bytes]:
        run = runs.get(session, wanted.run_id)
        points = reading.history(session, run, wanted.metric_key, wanted.page_token)
        return page("metrics", points, wanted.page_token, wanted.max_results)

    return streamed_response(services, write, "application/json")


@router.post("/runs/search")
def search_runs(wanted: messages.SearchRuns, _: Viewer, services: ServicesDep) -> Response:
    def write(session: Session) -> Iterator[bytes]:
        matching = searching.find_runs(session, wanted).offset(wanted.page_token)
        ids = session.scalars(matching.limit(wanted.max_results + 1)).all()
        return page("runs", reading.describe(session, ids), wanted.page_token, wanted.max_results)

    _refresh_summaries(services, Run.state == "running")
    return streamed_response(services, write, "application/json")


@router.post("/experiments/create")
def create_experiment(new: messages.CreateExperiment, _: Member, services: ServicesDep) -> Response:
    with services.database.write() as session:
        experiments.create(session, new.name)
    return json_response({"experiment_id": experiments.id_of(new.name)})


@router.get("/experiments/get")
def get_experiment(experiment_id: str, _: Viewer, services: ServicesDep) -> Response:
    with services.database.read() as session:
        [name] = experiments.with_ids(session, [experiment_id])
    return json_response({"experiment": experiments.describe(name)})


@router.get("/experiments/get-by-name")
def get_experiment_by_name(experiment_name: str, _: Viewer, services: ServicesDep) -> Response:
    with services.database.read() as session:
        name = experiments.with_name(session, experiment_name)
    return json_response({"experiment": experiments.describe(name)})


@router.post("/experiments/search")
def search_experiments(
    wanted: messages.SearchRequest, _: Viewer, services: ServicesDep
) -> Response:
    def write(session: Session) -> Iterator[bytes]:
        names = searching.find_experiments(session, wanted)[wanted.page_token :]
        found = map(experiments.describe, names)
        return page("experiments", found, wanted.page_token, wanted.max_results)

    return streamed_response(services, write, "application/json")


def _refresh_summaries(services: Services, condition: Any) -> None:
    """Refresh stale metric summaries: MLflow's client expects to read what it has just written."""
    with services.database.read() as session:
        lagging = session.scalars(select(Run.id).where(condition, metrics.IS_BEHIND)).all()
    for run_id in lagging:
        with services.database.write() as session:
            if run := session.get(Run, run_id, with_for_update={"of": Run}):
                metrics.refresh(session, run)
