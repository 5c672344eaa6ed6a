"""Assembling the FastAPI application."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import APIRouter, FastAPI
from starlette.routing import BaseRoute

from trainprobe import __version__
from trainprobe_server import assets, error_responses, operations, pages
from trainprobe_server.api import (
    alerts,
    bundles,
    catalog,
    curves,
    events,
    files,
    imports,
    media,
    offers,
    results,
    runs,
    sessions,
    studies,
    table,
    users,
    work,
    workers,
)
from trainprobe_server.background.alerting import deliver_alerts
from trainprobe_server.background.study_scheduler import schedule_studies
from trainprobe_server.background.sweeper import discard, sweep
from trainprobe_server.guard import RequestGuard
from trainprobe_server.mlflow import artifacts, models, tracking, unsupported
from trainprobe_server.request_metrics import RequestMetrics
from trainprobe_server.services import Services


def create_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stopping = threading.Event()
        for task in (sweep, discard, deliver_alerts, schedule_studies):
            threading.Thread(target=task, args=(services, stopping), daemon=True).start()
        threading.Thread(target=services.notifier.serve, daemon=True).start()
        polling = asyncio.create_task(services.broadcaster.poll())
        yield
        polling.cancel()
        stopping.set()
        services.notifier.close()

    app = FastAPI(
        title="trainprobe",
        version=__version__,
        summary="Probe, tune, launch and track PyTorch training runs, and read their results.",
        lifespan=lifespan,
        openapi_url=None,  # `pages` serves it, behind a token
    )
    app.state.services = services
    app.add_middleware(RequestMetrics)
    app.add_middleware(RequestGuard, allowed_hosts=services.settings.allowed_hosts)
    error_responses.install(app)
    app.router.routes += _routes()
    return app


@cache
def _routes() -> list[BaseRoute]:
    """Build the routes once a process, since FastAPI is slow to prepare each on first use."""
    router = APIRouter()
    # Routes are matched in order, so the busiest come first.
    router.include_router(tracking.router)
    busiest = (work, runs, catalog, results, events, table, curves, files, media, offers)
    for module in (*busiest, bundles, workers, sessions, users, alerts, imports, studies):
        router.include_router(module.router, prefix="/api/v1")
    for module in (artifacts, models, unsupported, operations, pages, assets):
        router.include_router(module.router)
    return router.routes
