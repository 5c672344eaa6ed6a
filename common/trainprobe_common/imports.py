"""The schemas of the routes that import runs from other trackers."""

from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat

from trainprobe.failure import Failure
from trainprobe.reporting.wire import Text
from trainprobe_common import limits
from trainprobe_common.protocol import Time
from trainprobe_common.schemas import Histogram, Labels, Metrics, Name, RequestBody, Settings

#: How far a part has been read, in a form that only its importer understands. Empty at first.
Bookmark = Settings
ImportedState = Literal["running", "succeeded", "failed", "cancelled"]


class ImportBatch(RequestBody):
    """New data from one part of a run, such as an event file. Each part becomes a segment."""

    part: Name
    before: Bookmark = Field(
        description="The batch is refused unless this is the server's bookmark."
    )
    after: Bookmark = Field(
        description="The new bookmark. If the server has it already, the batch is ignored."
    )
    labels: Labels = Field(description="Used only when the run is created.")
    note: Text = Field(
        "", max_length=limits.NOTE_CHARACTERS, description="Used only when the run is created."
    )
    params: Settings = {}
    environment: Settings = {}
    mlflow_tags: dict[Text, Text] = {}
    began_at: Time
    active_at: Time = Field(description="When the part ended, or last logged.")
    state: ImportedState
    failure: Failure | None = None
    metrics: Metrics | None = None
    histograms: list[Histogram] = []
    purge_step: FiniteFloat | None = Field(
        None, description="Discard the points of earlier parts from this step on."
    )


class Imported(BaseModel):
    bookmarks: dict[str, Bookmark] = Field(
        description="The bookmark of each part. Empty if the run has not been imported."
    )
