"""The FastAPI application, put together."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import APIRouter, FastAPI
from starlette.routing import BaseRoute

from trainprobe import __version__
from trainprobe_server import assets, operations, pages, problems
from trainprobe_server.api import (
    alerts,
    bundles,
    catalog,
    curves,
    files,
    imports,
    media,
    offers,
    people,
    results,
    runs,
    sessions,
    stream,
    studies,
    table,
    work,
    workers,
)
from trainprobe_server.background.alerting import deliver_alerts
from trainprobe_server.background.conductor import conduct_studies
from trainprobe_server.background.sweeper import discard, sweep
from trainprobe_server.guard import RequestGuard
from trainprobe_server.mlflow import artifacts, models, tracking, unsupported
from trainprobe_server.observing import Observer
from trainprobe_server.services import Services


def create_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stopping = threading.Event()
        for task in (sweep, discard, deliver_alerts, conduct_studies):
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
        summary="Submit probes of PyTorch training set-ups, and read their results as they arrive.",
        lifespan=lifespan,
        openapi_url=None,  # `pages` serves it, behind a token
    )
    app.state.services = services
    app.add_middleware(Observer)
    app.add_middleware(RequestGuard, allowed_hosts=services.settings.allowed_hosts)
    problems.install(app)
    app.router.routes += _routes()
    return app


@cache
def _routes() -> list[BaseRoute]:
    """FastAPI prepares a route at its first request. Servers in one process share that work."""
    router = APIRouter()
    # Routes are matched in turn, so the busiest come first.
    router.include_router(tracking.router)
    busiest = (work, runs, catalog, results, stream, table, curves, files, media, offers)
    for module in (*busiest, bundles, workers, sessions, people, alerts, imports, studies):
        router.include_router(module.router, prefix="/api/v1")
    for module in (artifacts, models, unsupported, operations, pages, assets):
        router.include_router(module.router)
    return router.routes
