"""The trials that a search offers to free slots, and what those helpers answer."""

from pydantic import BaseModel, Field

from trainprobe_common.schemas import Name

#: The kind of a helper's job.
HELPER = "helper"
#: The probes that offer trials.
SEARCHES = ("lr-search", "checkup")


class NumberedText(BaseModel):
    """A trial or its result, as JSON that only the jobs read."""

    number: int = Field(ge=0, lt=2**31)
    text: str


class Offer(BaseModel):
    fingerprint: Name = Field(description="Of the weights and batches that the trials begin from.")
    trials: list[NumberedText] = Field(max_length=100, description="The most wanted first.")


class Accepted(BaseModel):
    count: int = Field(description="How many of the trials there are slots for.")


class Collected(BaseModel):
    answers: dict[int, str | None] = Field(description="For each trial that a helper has taken.")
    is_training: bool = Field(description="Whether an answer is still to come.")
    failure: str = Field(description="Why a helper has stopped, if any has failed.")


class Take(BaseModel):
    fingerprint: Name
    answer: NumberedText | None = Field(None, description="To the trial that it took last.")
