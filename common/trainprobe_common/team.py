"""The bodies of the routes about people, tokens and workers."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from trainprobe_common.protocol import Slot
from trainprobe_common.schemas import Name, Request, Role, Run

SlotMode = Literal["active", "draining", "paused"]
AlertEvent = Literal["failed", "lost", "diverged", "finished", "custom"]


class User(BaseModel):
    id: int
    name: str
    role: Role
    disabled: bool


class NewUser(Request):
    name: Name
    role: Role = "member"


class UserChanges(Request):
    role: Role | None = None
    disabled: bool | None = Field(
        None, description="Their tokens stop working, and their jobs are cancelled."
    )


class Token(BaseModel):
    id: str
    label: str
    user: str
    created_at: datetime


class NewToken(Request):
    label: Name
    user: Name | None = Field(None, description="Someone else to make it for. Admins only.")


class Secret(BaseModel):
    token: str = Field(description="Shown this once: the server keeps only its hash.")


class NewDestination(Request):
    url: str = Field(max_length=4000, description="A webhook or an Apprise URL. A secret.")
    label: Name
    user: Name | None = Field(None, description="Whose runs it hears of. By default, everyone's.")
    events: list[AlertEvent] = Field(list(get_args(AlertEvent)), min_length=1, max_length=20)


class Destination(BaseModel):
    """Where alerts go."""

    id: int
    label: str
    service: str
    user: str | None
    events: list[AlertEvent]
    waiting: int = Field(description="Alerts that have not been delivered yet.")
    delivered_at: datetime | None
    problem: str | None = Field(description="Why the last try failed, if it did.")


class SlotChanges(Request):
    mode: SlotMode | None = Field(
        None,
        description="`draining` lets the present run finish; `paused` hands it back to the queue.",
    )
    probes_only: bool | None = Field(None, description="Keep it for probes: it takes no launch.")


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
        description="The first runs in the queue, in the order that they will go."
    )
    queued: int
