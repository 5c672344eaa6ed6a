"""Runs and their metrics, as MLflow's client expects them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from trainprobe_common import mlflow
from trainprobe_server.mlflow import experiments
from trainprobe_server.store.models import Metric, Run, Series
from trainprobe_server.store.runs import params
from trainprobe_server.store.series import blocks, series
from trainprobe_server.store.series.blocks import Block
from trainprobe_server.store.tracking import mlflow_tags

Json = dict[str, Any]
_STATUSES: dict[str, str] = {state: status for status, state in mlflow.FINAL_STATES.items()}
_STATUSES |= {"queued": "SCHEDULED", "running": "RUNNING", "lost": "RUNNING"}
_RUNS_AT_A_TIME = 200


def states_with(status: str) -> list[str]:
    return [state for state, each in _STATUSES.items() if each == status]


def info(run: Run) -> Json:
    ended = {} if run.ended_at is None else {"end_time": round(1000 * run.ended_at)}
    return ended | {
        "run_id": run.id,
        "run_uuid": run.id,
        "run_name": run.name,
        "experiment_id": experiments.id_of(run.project),
        "user_id": run.owner.name,
        "status": _STATUSES[run.state],
        "start_time": round(1000 * run.created_at),
        "artifact_uri": f"mlflow-artifacts:/{run.id}",
        "lifecycle_stage": "active",
    }


def describe(session: Session, ids: Sequence[str]) -> Iterator[Json]:
    """Yield these runs in order, each with its params, its tags and its metrics' last points."""
    for start in range(0, len(ids), _RUNS_AT_A_TIME):
        batch = ids[start : start + _RUNS_AT_A_TIME]
        query = select(Run).where(Run.id.in_(batch)).options(selectinload(Run.tags))
        found = {run.id: run for run in session.scalars(query)}
        latest = defaultdict(list)
        for metric in session.execute(select(Metric.__table__).where(Metric.run_id.in_(batch))):
            latest[metric.run_id].append(_last_point(session, metric))
        for run in map(found.__getitem__, batch):
            settings = {key: str(value) for key, value in params.flatten(run.params).items()}
            tags = mlflow_tags.of(run, (tag.name for tag in run.tags))
            data = {"metrics": latest[run.id], "params": _pairs(settings), "tags": _pairs(tags)}
            yield {"info": info(run), "data": data}


def history(session: Session, run: Run, name: str, skipped: int) -> Iterator[Json]:
    """Yield a metric's points after the first `skipped`, including those that a resume replaced."""
    for part in series.parts_of(session, run.id, Series.name == name):
        if skipped < part.length and {"step", "value"} <= part.series.columns.keys():
            first = min(skipped, part.series.length) // series.CHUNK_ROWS
            found = (_points(name, block) for block in part.blocks(part.numbers[first:]))
            points = itertools.chain.from_iterable(found)
            yield from itertools.islice(points, skipped - first * series.CHUNK_ROWS, None)
        skipped = max(0, skipped - part.length)


def _points(name: str, block: Block) -> list[Json]:
    block = blocks.join([block], dict.fromkeys(("step", "time", "value"), "number"))
    steps, times = (
        np.nan_to_num(column, posinf=0, neginf=0).round().astype(np.int64).tolist()
        for column in (block["step"], 1000 * block["time"])
    )
    rows = zip(block["value"].tolist(), times, steps, strict=True)
    return [
        {"key": name, "value": value, "timestamp": at, "step": step} for value, at, step in rows
    ]


def _last_point(session: Session, metric: Any) -> Json:
    value = metric.last
    if value is None:  # the summary stores both NaN and infinity as NULL
        conditions = Series.name == metric.name, Series.attempt == metric.attempt
        parts = series.parts_of(session, metric.run_id, *conditions)
        ends = (block["value"][-1] for part in parts for block in part.blocks(part.numbers[-1:]))
        value = float(next(ends, math.nan))
    at, step = round(1000 * metric.logged_at), round(metric.step or 0)
    return {"key": metric.name, "value": value, "timestamp": at, "step": step}


def _pairs(mapping: dict[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in mapping.items()]
