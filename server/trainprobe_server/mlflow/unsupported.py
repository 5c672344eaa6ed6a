"""The response to the MLflow routes that are not supported."""

from fastapi import APIRouter, Request, Response

from trainprobe_server.access import Viewer
from trainprobe_server.mlflow.routing import MlflowRoute, error

router = APIRouter(route_class=MlflowRoute, include_in_schema=False)
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


@router.api_route("/api/2.0/{rest:path}", methods=_METHODS)
@router.api_route("/api/3.0/{rest:path}", methods=_METHODS)
def refuse(request: Request, _: Viewer) -> Response:
    """Respond as an older MLflow server would, so that the client does without where it can."""
    message = (
        f"{request.method} {request.url.path[:200]} is not supported. trainprobe takes "
        "experiments, runs, params, metrics, tags, artifacts and models: see "
        "docs/guides/from-mlflow-and-tensorboard.md."
    )
    return error(404, message, "ENDPOINT_NOT_FOUND")
