"""MLflow's routes for logged models and datasets.

A model is a folder among its run's files. Models and datasets are listed in `Run.environment`.
"""

import re
import time
from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from trainprobe_common import mlflow
from trainprobe_server.access import Member, Viewer
from trainprobe_server.errors import NotFound, Refusal
from trainprobe_server.mlflow import experiments, messages, writing
from trainprobe_server.mlflow.routing import MlflowRoute, json_response
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.models import Run
from trainprobe_server.store.tracking import mlflow_tags

router = APIRouter(prefix="/api/2.0/mlflow", route_class=MlflowRoute, include_in_schema=False)
_MODEL = mlflow.MODEL_NAME
_BY_NAME = re.compile(r"\s*name\s*=\s*'([^']*)'\s*")


@router.post("/logged-models")
def create_model(new: messages.CreateModel, caller: Member, services: ServicesDep) -> Response:
    if not new.source_run_id:
        raise Refusal("A model is kept with a run. Log it inside `with mlflow.start_run():`.")
    with services.database.write() as session:
        run = writing.lock_for_user(session, new.source_run_id, caller.user)
        model_id = f"m-{run.id}-{(now := time.time_ns() // 1000)}"
        mlflow_tags.put(run, mlflow.model_tags(model_id, new.name or "model", now // 1000))
        return json_response({"model": _describe(run, model_id)})


@router.post("/logged-models/search")
def search_models(wanted: messages.SearchRuns, _: Viewer, services: ServicesDep) -> Response:
    """List models, the newest first. MLflow's client calls this to resolve each `runs:/` URI."""
    by_name = _BY_NAME.fullmatch(wanted.filter)
    if wanted.filter and not by_name:
        raise Refusal("Models can be searched only by their name, as in name = 'model'.")
    with services.database.read() as session:
        projects = experiments.with_ids(session, wanted.experiment_ids)
        found = [
            _describe(run, key.removeprefix(_MODEL))
            for run in _runs_with(session, _MODEL)
            if (run.project or mlflow.DEFAULT_EXPERIMENT) in projects
            for key, name in run.environment.items()
            if key.startswith(f"{_MODEL}m-") and (not by_name or name == by_name[1])
        ]
    found.sort(key=_creation_order, reverse=True)
    end = wanted.page_token + wanted.max_results
    more = {"next_page_token": str(end)} if end < len(found) else {}
    return json_response({"models": found[wanted.page_token : end]} | more)


@router.get("/logged-models/{model_id}")
def get_model(model_id: str, _: Viewer, services: ServicesDep) -> Response:
    with services.database.read() as session:
        return json_response({"model": _describe(_run_of(session, model_id), model_id)})


@router.patch("/logged-models/{model_id}")
@router.patch("/logged-models/{model_id}/tags")
@router.post("/logged-models/{model_id}/params")
def change_model(model_id: str, caller: Member, services: ServicesDep) -> Response:
    """Accept a model's status, tags or params without storing them. Its run has the params."""
    with services.database.write() as session:
        run = writing.lock_for_user(session, _run_of(session, model_id).id, caller.user)
        return json_response({"model": _describe(run, model_id)})


@router.post("/runs/log-inputs")
@router.post("/runs/outputs")
@router.post("/runs/log-model")
def log_inputs(given: messages.LogInputs, caller: Member, services: ServicesDep) -> Response:
    """Record a run's datasets. The routes for outputs and models bring nothing new."""
    digests = {f"mlflow.dataset.{e.dataset.name}": e.dataset.digest for e in given.datasets}
    with services.database.write() as session:
        mlflow_tags.put(writing.lock_for_user(session, given.run_id, caller.user), digests)
    return json_response({})


def _run_of(session: Session, model_id: str) -> Run:
    """Find a model's run. Its id names the run, unless the model was imported from MLflow."""
    found, tag = re.fullmatch(r"m-(\w+)-\d+", model_id, re.ASCII), _MODEL + model_id
    if found and (run := session.get(Run, found[1])) and tag in run.environment:
        return run
    for run in _runs_with(session, tag) if re.fullmatch(r"[\w-]+", model_id, re.ASCII) else ():
        if tag in run.environment:
            return run
    raise NotFound(f"There is no model {model_id[:80]!r}.")


def _runs_with(session: Session, tag: str) -> Iterable[Run]:
    mentions = cast(Run.environment, Text).contains(tag)
    return session.scalars(select(Run).where(mentions).order_by(Run.created_at))


def _creation_order(model: dict[str, Any]) -> tuple[int, str]:
    return model["info"]["creation_timestamp_ms"], model["info"]["model_id"]


def _describe(run: Run, model_id: str) -> dict[str, Any]:
    name, created = (run.environment.get(tag + model_id) for tag in (_MODEL, mlflow.MODEL_CREATED))
    created_ms = int(str(created)) if re.fullmatch(r"[0-9]{1,15}", str(created)) else 0
    info = {
        "model_id": model_id,
        "experiment_id": experiments.id_of(run.project),
        "name": name,
        "source_run_id": run.id,
        "artifact_uri": f"mlflow-artifacts:/{run.id}/{mlflow.model_folder(str(name), model_id)}",
        "status": "LOGGED_MODEL_READY",
        "creation_timestamp_ms": created_ms,
        "last_updated_timestamp_ms": created_ms,
    }
    return {"info": info}
