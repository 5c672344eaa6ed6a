"""Pages of the runs table."""

from typing import Annotated, Literal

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
    goals: dict[str, Literal["min", "max"]] = Field(
        {}, description="If the runs are one study's trials, the metric that it ranks them by."
    )


class Spread(BaseModel):
    mean: float | None = Field(description="`null` also if a run that diverged has no number here.")
    deviation: float | None = Field(description="The sample's standard deviation.")
    count: int = Field(description="The runs that have a finite number here.")
    diverged: int = Field(
        0, description="The runs in which this metric, or a loss, ended as NaN or infinity."
    )


class Group(BaseModel):
    key: dict[str, float | str | None]
    runs: int
    cells: dict[str, Spread]


class GroupPage(BaseModel):
    groups: list[Group]
    total: int
    notes: Notes = []
