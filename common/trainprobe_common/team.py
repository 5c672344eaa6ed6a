"""The bodies of the routes about people, tokens and workers."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from trainprobe_common.protocol import Slot
from trainprobe_common.schemas import Name, Request, Role, Run

SlotMode = Literal["active", "draining", "paused"]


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


class SlotChanges(Request):
    mode: SlotMode = Field(
        description="`draining` lets the present run finish; `paused` hands it back to the queue."
    )


class SlotStatus(Slot):
    key: str
    version: str
    mode: SlotMode
    online: bool
    idle_because: str | None
    run: Run | None


class Workers(BaseModel):
    slots: list[SlotStatus]
    queue: list[Run] = Field(
        description="The first runs in the queue, in the order that they will go."
    )
    queued: int
