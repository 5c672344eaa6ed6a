"""Listing runs, from their summary rows alone."""

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe_client import schemas
from trainprobe_server.store import runs
from trainprobe_server.store.models import Run


class RunQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: schemas.State | None = None
    project: schemas.Name | None = None
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


def search(session: Session, query: RunQuery) -> schemas.RunPage:
    wanted = {Run.state: query.state, Run.project: query.project}
    conditions = [column == value for column, value in wanted.items() if value is not None]
    page = select(Run).where(*conditions).order_by(Run.created_at.desc(), Run.id)
    found = session.scalars(page.limit(query.limit).offset(query.offset))
    total = session.scalar(select(func.count()).select_from(Run).where(*conditions))
    return schemas.RunPage(runs=[runs.describe(run) for run in found], total=total or 0)
