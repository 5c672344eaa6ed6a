"""MLflow's real client, pointed at this server."""

import os
from unittest.mock import patch

import pytest

from tests.support.service import TOKEN


@pytest.fixture
def mlflow(server):
    """The `mlflow` module. Its global state is restored after the test."""
    import mlflow

    settings = {
        "TRACKING_URI": server.url,
        "TRACKING_TOKEN": TOKEN,
        "HTTP_REQUEST_MAX_RETRIES": "0",
    }
    with (
        patch.dict(os.environ, {f"MLFLOW_{name}": value for name, value in settings.items()}),
        patch("mlflow.tracking.fluent._active_experiment_id", None),
    ):
        try:
            yield mlflow
            while mlflow.active_run():
                mlflow.end_run()
        finally:
            mlflow.set_tracking_uri(None)
