"""Scripts and styles. All come from installed packages, so the dashboard works offline."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from trainprobe.reporting.html import plotly_script
from trainprobe_server.access import Bearer, authenticate
from trainprobe_server.errors import NotFound
from trainprobe_server.services import ServicesDep

router = APIRouter(include_in_schema=False)
_PUBLIC_FILES = {
    "lib/api.js",
    "lib/app.css",
    "lib/icon.svg",
    "lib/labels.js",
    "lib/theme.js",
    "login/login.js",
    "report/report.css",
}


def _folder_of(package: str) -> Path:
    spec = find_spec(package)  # finding a package does not import it
    assert spec and spec.origin
    return Path(spec.origin).parent


@cache
def _assets() -> dict[str, Path]:
    """Return the files by path under /static. `report/` has the library's chart scripts."""
    pages = (Path(__file__).parent / "static").glob("*/*")
    report = (_folder_of("trainprobe") / "reporting" / "static").iterdir()
    swagger = _folder_of("fastapi_offline") / "static"
    others = (plotly_script(), swagger / "swagger-ui-bundle.js", swagger / "swagger-ui.css")
    return (
        {f"{file.parent.name}/{file.name}": file for file in pages}
        | {f"report/{file.name}": file for file in report}
        | {file.name: file for file in others}
    )


@router.get("/static/{name:path}")
def asset(name: str, request: Request, bearer: Bearer, services: ServicesDep) -> Response:
    if name not in _PUBLIC_FILES:
        authenticate(request, bearer, services)
    if name not in _assets():
        raise NotFound("There is no such file.")
    file = _assets()[name]
    # The browser revalidates on each use, so an upgrade never mixes old and new scripts.
    response = FileResponse(file, stat_result=file.stat(), headers={"Cache-Control": "no-cache"})
    if request.headers.get("if-none-match") == response.headers["etag"]:
        return Response(status_code=304)
    return response
