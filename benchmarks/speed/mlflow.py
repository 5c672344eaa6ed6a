"""MLflow's server, from an environment of its own: SQLite, one worker, and no job execution."""

import contextlib
import os
import time
from typing import Any

import httpx

from benchmarks.speed import post
from benchmarks.speed.starting import Started, start
from tests.support import ROOT

API = "/api/2.0/mlflow"
_PROGRAM = ROOT / "benchmarks/.peers/bin/mlflow"
_QUIET = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
}


def started() -> contextlib.AbstractContextManager[Started]:
    options = ["--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    return start([str(_PROGRAM), "server", *options], dict(os.environ) | _QUIET, "/health")


def call(http: httpx.Client, path: str, **body: object) -> Any:
    return post(http, API + path, body)


def create_run(http: httpx.Client) -> str:
    created = call(http, "/runs/create", experiment_id="0", start_time=int(time.time() * 1000))
    return str(created["run"]["info"]["run_id"])
