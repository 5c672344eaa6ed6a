"""The runs table: its columns, its groups, its export and its saved views."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field
from sqlalchemy import func, select

from trainprobe_common.schemas import ColumnChoices, GroupPage, Name, RequestBody
from trainprobe_server.access import Member, Viewer
from trainprobe_server.api.streaming import streamed_response
from trainprobe_server.errors import Conflict, Forbidden, NotFound, TooMany
from trainprobe_server.services import ServicesDep
from trainprobe_server.store import models
from trainprobe_server.store.table import export, groups, search

router = APIRouter(tags=["runs"])
_MAX_VIEWS = 1000


class _ViewFields(RequestBody):
    name: Name
    project: Name | None = Field(
        None, description="If `null`, the view is offered in every project."
    )
    page: Literal["runs", "compare"] = "runs"
    query: str = Field(
        max_length=16_000, pattern=r"^[ -~]*$", description="The page's query string."
    )


class NewView(_ViewFields):
    replace: bool | None = Field(
        None,
        description="Whether to replace a view of this name. By default, only yours is replaced.",
    )


class View(_ViewFields):
    id: int
    owner: str


@router.get("/columns")
def list_columns(
    wanted: Annotated[search.RunFilter, Query()], _: Viewer, services: ServicesDep
) -> ColumnChoices:
    """List the params and metrics of the newest runs that match."""
    with services.database.read() as session:
        return search.column_choices(session, wanted)


@router.get("/groups")
def list_groups(
    wanted: Annotated[groups.GroupQuery, Query()], _: Viewer, services: ServicesDep
) -> GroupPage:
    """Group the runs that match `by` some params, with the mean and spread of `columns`."""
    with services.database.read() as session:
        return groups.page(session, wanted)


@router.get("/table", response_class=Response)
def export_table(
    wanted: Annotated[groups.ExportQuery, Query()], _: Viewer, services: ServicesDep
) -> Response:
    """Export the runs that match as CSV, with their `columns`. With `by`, export their groups."""
    write, name = (export.groups_as_csv, "groups") if wanted.by else (export.table_as_csv, "runs")
    response = streamed_response(services, lambda session: write(session, wanted), "text/csv")
    response.headers["Content-Disposition"] = f'attachment; filename="{name}.csv"'
    return response


@router.get("/views")
def list_views(_: Viewer, services: ServicesDep) -> list[View]:
    """List the saved views."""
    with services.database.read() as session:
        found = session.scalars(select(models.View).order_by(models.View.project, models.View.name))
        return list(map(_describe, found))


@router.put("/views")
def save_view(new: NewView, caller: Member, services: ServicesDep) -> View:
    """Save a view for everyone. Returns 409 if its name is taken and it is not to be replaced."""
    key = {"project": new.project or "", "name": new.name}
    with services.database.write() as session:
        owner = session.get_one(models.User, caller.user_id, with_for_update={"key_share": True})
        view = session.scalar(select(models.View).filter_by(**key))
        if view is None:
            if (session.scalar(select(func.count(models.View.id))) or 0) >= _MAX_VIEWS:
                raise TooMany(f"There are {_MAX_VIEWS:,} saved views already. Delete some.")
            session.add(view := models.View(**key, owner=owner))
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
    view_id: Annotated[int, Path(ge=1, lt=2**31)], caller: Member, services: ServicesDep
) -> None:
    """Delete a saved view. Only its owner or an admin can."""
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
