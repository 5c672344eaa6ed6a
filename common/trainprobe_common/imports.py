"""The bodies of the routes that take other trackers' runs."""

from typing import Literal

from pydantic import BaseModel, Field, FiniteFloat

from trainprobe.failure import Failure
from trainprobe.reporting.wire import Text
from trainprobe_common import limits
from trainprobe_common.protocol import Time
from trainprobe_common.schemas import Histogram, Labels, Metrics, Name, Request, Settings

#: How much of a part has been read, in its importer's own terms. Empty at first.
Bookmark = Settings
ImportedState = Literal["running", "succeeded", "failed", "cancelled"]


class ImportBatch(Request):
    """What is new in one part of a run, such as an event file. Each part is a segment."""

    part: Name
    before: Bookmark = Field(description="It is refused unless the server has this bookmark.")
    after: Bookmark = Field(description="If the server has this one, the batch is a repeat.")
    labels: Labels = Field(description="Used only when the run is made.")
    note: Text = Field("", max_length=limits.NOTE_CHARACTERS, description="Likewise.")
    params: Settings = {}
    environment: Settings = {}
    mlflow_tags: dict[Text, Text] = {}
    began_at: Time
    active_at: Time = Field(description="When it ended, or last logged.")
    state: ImportedState
    failure: Failure | None = None
    metrics: Metrics | None = None
    histograms: list[Histogram] = []
    purge_step: FiniteFloat | None = Field(
        None, description="Earlier parts' points from this step on are withdrawn."
    )


class Imported(BaseModel):
    bookmarks: dict[str, Bookmark] = Field(description="By part. Empty for a run that is not here.")
