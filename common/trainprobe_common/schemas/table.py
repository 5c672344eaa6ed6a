"""The responses of the runs table's routes."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from trainprobe_common.schemas.runs import Run

Notes = Annotated[
    list[str], Field(description="Notes on names in the query that are unknown or ambiguous.")
]


class RunPage(BaseModel):
    runs: list[Run]
    total: int
    notes: Notes = []


class ColumnChoices(BaseModel):
    params: list[str]
    metrics: list[str]
    usual: list[str] = Field(
        description="The default columns: the params that differ, and the main metrics."
    )
    goals: dict[str, Literal["min", "max"]] = Field(
        {}, description="If the runs are one study's trials, the metric that it ranks them by."
    )


class Spread(BaseModel):
    mean: float | None = Field(
        description="`null` if there is no value, or if a diverged run lacks one."
    )
    deviation: float | None = Field(description="The sample's standard deviation.")
    count: int = Field(description="How many runs have a finite value.")
    diverged: int = Field(
        0, description="How many runs ended with this metric, or a loss, at NaN or infinity."
    )


class RunGroup(BaseModel):
    key: dict[str, float | str | None]
    runs: int
    cells: dict[str, Spread]


class GroupPage(BaseModel):
    groups: list[RunGroup]
    total: int
    notes: Notes = []
