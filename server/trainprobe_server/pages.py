"""The dashboard's pages. Each is an empty shell, which its script fills from the API."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, JSONResponse

from trainprobe_server.access import Viewer
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.models import Run, Token
from trainprobe_server.templating import render

router = APIRouter(include_in_schema=False)


def _page(name: str, caller: Token | None, status: int = 200, **context: Any) -> HTMLResponse:
    user = caller and caller.user
    html = render(name, page=name, user=user, **context)
    return HTMLResponse(html, status, {"Cache-Control": "no-store"})


@router.get("/login")
def login() -> HTMLResponse:
    return _page("login", None)


@router.get("/")
def runs(caller: Viewer) -> HTMLResponse:
    return _page("runs", caller)


@router.get("/new")
def new(caller: Viewer) -> HTMLResponse:
    return _page("new", caller)


@router.get("/compare")
def compare(caller: Viewer) -> HTMLResponse:
    return _page("compare", caller)


@router.get("/workers")
def workers(caller: Viewer) -> HTMLResponse:
    return _page("workers", caller)


@router.get("/account")
def account(caller: Viewer) -> HTMLResponse:
    return _page("account", caller)


@router.get("/runs/{run_id}")
def run(run_id: str, caller: Viewer, services: ServicesDep) -> HTMLResponse:
    with services.database.read() as session:
        found = session.get(Run, run_id) if run_id.isalnum() else None
    return _page("run", caller, run=found) if found else _page("missing", caller, 404)


@router.get("/docs")
def docs(caller: Viewer) -> HTMLResponse:
    return _page("docs", caller)


@router.get("/openapi.json")
def openapi(request: Request, _: Viewer) -> JSONResponse:
    return JSONResponse(request.app.openapi())
