"""The requests of MLflow's client. Times are in milliseconds, and unknown fields are ignored."""

from typing import Annotated, Literal, NotRequired

from pydantic import AliasChoices, BaseModel, Field, StringConstraints
from typing_extensions import TypedDict

from trainprobe.reporting.wire import Text
from trainprobe_common import limits
from trainprobe_common.schemas import Name

Status = Literal["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED"]
ViewType = Literal["ACTIVE_ONLY", "DELETED_ONLY", "ALL"]
Milliseconds = Annotated[int, Field(ge=0, le=10**14)]
# A step is stored as a double, which holds whole numbers up to this exactly.
Step = Annotated[int, Field(ge=-(2**53), le=2**53)]
MetricName = Annotated[
    str, StringConstraints(min_length=1, max_length=limits.NAME_CHARACTERS, pattern=r"^[^\x00]*$")
]
#: The page token that this server issues: the number of items before the page.
Offset = Annotated[int, Field(ge=0, lt=2**31)]
#: MLflow's limit on the results of a search.
_MAX_RESULTS = 50_000


class Point(TypedDict):
    """A metric's point. A dict validates faster than a model, and a batch has up to a thousand."""

    key: MetricName
    value: float
    timestamp: Milliseconds
    step: Annotated[Step, Field(default=0)]
    model_id: NotRequired[str]


class Pair(BaseModel):
    key: Annotated[Text, Field(min_length=1)]
    value: Text = ""


class OfRun(BaseModel):
    run_id: str = Field(validation_alias=AliasChoices("run_id", "run_uuid"))


class LogBatch(OfRun):
    metrics: list[Point] = []
    params: list[Pair] = []
    tags: list[Pair] = []


class LogMetric(OfRun):
    key: MetricName
    value: float
    timestamp: Milliseconds
    step: Step = 0


class LogPair(OfRun, Pair):
    pass


class Dataset(BaseModel):
    name: Text = ""
    digest: Text = ""


class DatasetInput(BaseModel):
    dataset: Dataset


class LogInputs(OfRun):
    datasets: list[DatasetInput] = []


class CreateModel(BaseModel):
    source_run_id: str = ""
    name: Annotated[Name, Field(pattern=r"^[^/\\%?#:.\x00-\x1f]+$")] | None = None


class CreateRun(BaseModel):
    experiment_id: str = "0"
    run_name: Text = ""
    start_time: Milliseconds | None = None
    tags: list[Pair] = []


class UpdateRun(OfRun):
    status: Status | None = None
    end_time: Milliseconds | None = None
    run_name: Text = ""


class GetHistory(OfRun):
    metric_key: MetricName
    max_results: int | None = Field(None, ge=1, lt=2**31)
    page_token: Offset = 0


class CreateExperiment(BaseModel):
    name: Name


class SearchRequest(BaseModel):
    filter: Annotated[Text, Field(max_length=10 * limits.SEARCH_CHARACTERS)] = ""
    order_by: list[Annotated[Text, Field(max_length=limits.SEARCH_CHARACTERS)]] = Field(
        [], max_length=10
    )
    max_results: int = Field(1000, ge=1, le=_MAX_RESULTS)
    page_token: Offset = 0
    view_type: ViewType = Field(
        "ACTIVE_ONLY", validation_alias=AliasChoices("view_type", "run_view_type")
    )


class SearchRuns(SearchRequest):
    experiment_ids: list[str] = Field([], max_length=10_000)
