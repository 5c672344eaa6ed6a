"""The schemas with which a search offers trials to helpers, and gets their results.

A helper is a job that trains some of a search's trials on a slot that would otherwise be idle.
"""

from pydantic import BaseModel, Field

from trainprobe_common.schemas import Name

#: The probe kind of a helper's run.
HELPER = "helper"
#: The probes that offer trials.
SEARCHES = ("lr-search", "checkup")


class NumberedText(BaseModel):
    """A trial or its result, as JSON that the server passes on without reading it."""

    number: int = Field(ge=0, lt=2**31)
    text: str


class Offer(BaseModel):
    fingerprint: Name = Field(
        description="Identifies the weights and batches that the trials start from."
    )
    trials: list[NumberedText] = Field(max_length=100, description="The most useful trial first.")


class Accepted(BaseModel):
    count: int = Field(description="How many of the trials there are slots for.")


class Collected(BaseModel):
    answers: dict[int, str | None] = Field(
        description="The result of each trial that a helper has taken, or `null` if it has "
        "none yet."
    )
    is_training: bool = Field(description="Whether a helper is still training a trial.")
    failure: str = Field(description="Why a helper failed. Empty if none did.")


class Take(BaseModel):
    fingerprint: Name
    answer: NumberedText | None = Field(None, description="The result of the helper's last trial.")
