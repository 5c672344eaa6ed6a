"""The runs table: its columns, its groups, its export and its saved views."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field
from sqlalchemy import func, select

from trainprobe_common.schemas import ColumnChoices, GroupPage, Name, Request
from trainprobe_server.access import Member, Viewer
from trainprobe_server.api.streaming import streamed
from trainprobe_server.errors import Conflict, Forbidden, NotFound, TooMany
from trainprobe_server.services import Shared
from trainprobe_server.store import models
from trainprobe_server.store.table import export, groups, search

router = APIRouter(tags=["runs"])
_MOST_VIEWS = 1000


class _ViewFields(Request):
    name: Name
    project: Name | None = Field(None, description="With none, it is offered for every project.")
    page: Literal["runs", "compare"] = "runs"
    query: str = Field(max_length=16_000, pattern=r"^[ -~]*$", description="The page's.")


class NewView(_ViewFields):
    replace: bool | None = Field(
        None, description="Whether to replace a view of this name. By default, only your own."
    )


class View(_ViewFields):
    id: int
    owner: str


@router.get("/columns")
def list_columns(
    wanted: Annotated[search.RunFilter, Query()], _: Viewer, services: Shared
) -> ColumnChoices:
    """The params and metrics of the newest runs that match."""
    with services.database.read() as session:
        return search.column_choices(session, wanted)


@router.get("/groups")
def list_groups(
    wanted: Annotated[groups.GroupQuery, Query()], _: Viewer, services: Shared
) -> GroupPage:
    """The runs that match, grouped `by` some params, with the mean and spread of `columns`."""
    with services.database.read() as session:
        return groups.page(session, wanted)


@router.get("/table", response_class=Response)
def export_table(
    wanted: Annotated[groups.ExportQuery, Query()], _: Viewer, services: Shared
) -> Response:
    """Every run that matches as a line of CSV, with its `columns`; or with `by`, every group."""
    write, name = (export.groups_as_csv, "groups") if wanted.by else (export.table_as_csv, "runs")
    response = streamed(services, lambda session: write(session, wanted), "text/csv")
    response.headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
    return response


@router.get("/views")
def list_views(_: Viewer, services: Shared) -> list[View]:
    with services.database.read() as session:
        found = session.scalars(select(models.View).order_by(models.View.project, models.View.name))
        return list(map(_describe, found))


@router.put("/views")
def save_view(new: NewView, caller: Member, services: Shared) -> View:
    """Everyone sees it. If the project has a view of this name that is not to be replaced: 409."""
    place = {"project": new.project or "", "name": new.name}
    with services.database.write() as session:
        owner = session.get_one(models.User, caller.user_id, with_for_update={"key_share": True})
        view = session.scalar(select(models.View).filter_by(**place))
        if view is None:
            if (session.scalar(select(func.count(models.View.id))) or 0) >= _MOST_VIEWS:
                raise TooMany(f"There are {_MOST_VIEWS:,} saved views already. Delete some.")
            session.add(view := models.View(**place, owner=owner))
        else:
            _check_owner(view, owner)
            if not (view.owner.id == owner.id if new.replace is None else new.replace):
                raise Conflict(
                    f"{view.owner.name} has saved a view named {view.name!r}. "
                    "Replace it, or choose another name."
                )
        view.page, view.query = new.page, new.query
        session.flush()
        return _describe(view)


@router.delete("/views/{view_id}", status_code=204)
def delete_view(
    view_id: Annotated[int, Path(ge=1, lt=2**31)], caller: Member, services: Shared
) -> None:
    with services.database.write() as session:
        if (view := session.get(models.View, view_id)) is None:
            raise NotFound("There is no such view. It may have been deleted already.")
        _check_owner(view, caller.user)
        session.delete(view)


def _check_owner(view: models.View, user: models.User) -> None:
    if view.owner.id != user.id and user.role != "admin":
        raise Forbidden(
            f"The view {view.name!r} is {view.owner.name}'s. Only they or an admin can change it. "
            "Save yours under another name."
        )


def _describe(view: models.View) -> View:
    fields = {name: getattr(view, name) for name in ("id", "name", "page", "query")}
    return View(**fields, project=view.project or None, owner=view.owner.name)
