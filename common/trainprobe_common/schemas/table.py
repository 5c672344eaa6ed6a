"""Pages of the runs table."""

from typing import Annotated

from pydantic import BaseModel, Field

from trainprobe_common.schemas.runs import Run

Notes = Annotated[list[str], Field(description="About names that are unknown or ambiguous.")]


class RunPage(BaseModel):
    runs: list[Run]
    total: int
    notes: Notes = []


class ColumnChoices(BaseModel):
    params: list[str]
    metrics: list[str]
    usual: list[str] = Field(description="The params that differ, and the main metrics.")


class Spread(BaseModel):
    mean: float | None
    deviation: float | None = Field(description="The sample's standard deviation.")
    count: int = Field(description="The runs that have a finite number here.")


class Group(BaseModel):
    key: dict[str, float | str | None]
    runs: int
    cells: dict[str, Spread]


class GroupPage(BaseModel):
    groups: list[Group]
    total: int
    notes: Notes = []
