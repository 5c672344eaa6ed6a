"""The FastAPI application, put together."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from trainprobe import __version__
from trainprobe_server import assets, pages, problems
from trainprobe_server.api import bundles, runs, sessions, stream, work
from trainprobe_server.gate import Gate
from trainprobe_server.services import Services
from trainprobe_server.sweeper import sweep


def create_app(services: Services) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stopping = threading.Event()
        threading.Thread(target=sweep, args=(services, stopping), daemon=True).start()
        threading.Thread(target=services.doorbell.serve, daemon=True).start()
        polling = asyncio.create_task(services.hub.poll())
        yield
        polling.cancel()
        stopping.set()
        services.doorbell.close()

    app = FastAPI(
        title="trainprobe",
        version=__version__,
        summary="Submit probes of PyTorch training set-ups, and read their results as they arrive.",
        lifespan=lifespan,
        openapi_url=None,  # `pages` serves it, behind a token
    )
    app.state.services = services
    app.add_middleware(Gate, allowed_hosts=services.settings.allowed_hosts)
    problems.install(app)
    for module in (runs, stream, bundles, sessions, work):
        app.include_router(module.router, prefix="/api/v1")
    app.include_router(pages.router)
    app.include_router(assets.router)

    @app.get("/healthz", tags=["operations"])
    async def health() -> dict[str, str]:
        """Answers while the process is alive."""
        return {"status": "ok"}

    return app
