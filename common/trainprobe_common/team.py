"""The schemas of the routes for users, tokens, alerts and workers."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from trainprobe_common.protocol import Slot
from trainprobe_common.schemas import Name, RequestBody, Role, Run

SlotMode = Literal["active", "draining", "paused"]
AlertEvent = Literal["failed", "lost", "diverged", "finished", "custom"]


class User(BaseModel):
    id: int
    name: str
    role: Role
    disabled: bool


class NewUser(RequestBody):
    name: Name
    role: Role = "member"


class UserChanges(RequestBody):
    role: Role | None = None
    disabled: bool | None = Field(
        None, description="A disabled user's tokens stop working, and their jobs are cancelled."
    )


class Token(BaseModel):
    id: str
    label: str
    user: str
    created_at: datetime


class NewToken(RequestBody):
    label: Name
    user: Name | None = Field(None, description="Create the token for this user. Admins only.")


class Secret(BaseModel):
    token: str = Field(description="Shown only once: the server stores only its hash.")


class NewDestination(RequestBody):
    url: str = Field(
        max_length=4000, description="A webhook or an Apprise URL. It is never shown again."
    )
    label: Name
    user: Name | None = Field(
        None, description="Send alerts only about this user's runs. By default, about everyone's."
    )
    events: list[AlertEvent] = Field(list(get_args(AlertEvent)), min_length=1, max_length=20)


class Destination(BaseModel):
    """An address that alerts are sent to."""

    id: int
    label: str
    service: str
    user: str | None
    events: list[AlertEvent]
    waiting: int = Field(description="How many alerts have not been delivered yet.")
    delivered_at: datetime | None
    problem: str | None = Field(description="Why the last delivery failed, if it did.")


class SlotChanges(RequestBody):
    mode: SlotMode | None = Field(
        None,
        description="`draining` lets the current run finish. `paused` returns it to the queue.",
    )
    probes_only: bool | None = Field(
        None, description="Reserve the slot for probes, so that it takes no launched command."
    )


class SlotStatus(Slot):
    key: str
    version: str
    mode: SlotMode
    probes_only: bool = False
    online: bool
    idle_because: str | None
    run: Run | None


class Workers(BaseModel):
    slots: list[SlotStatus]
    queue: list[Run] = Field(
        description="The first runs in the queue, in the order in which they will start."
    )
    queued: int
