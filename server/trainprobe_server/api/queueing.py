"""What the routes that queue runs share: a repeat makes none, and a user may have only so many."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Header

from trainprobe_common.schemas import Name, Request, Run
from trainprobe_server.access import Member
from trainprobe_server.services import Shared
from trainprobe_server.store.jobs import submitting
from trainprobe_server.store.runs import runs


@dataclass
class _Queueing:
    caller: Member
    services: Shared
    idempotency_key: Annotated[Name | None, Header()] = None

    def one(self, make: Callable[..., Any], request: Request) -> Run:
        """`make` takes the session, the owner, the request and the key."""
        key = self.idempotency_key
        return self.several(lambda session, owner: [make(session, owner, request, key)], [key])[0]

    def several(self, make: Callable[..., list[Any]], keys: list[str | None]) -> list[Run]:
        """A run for each key: all of them, or none."""
        owner, limit = self.caller.user, self.services.settings.max_queued_per_user
        with self.services.database.write() as session:
            if not (stored := submitting.already_made(session, owner, keys)):
                submitting.check_room(session, owner, len(keys), limit)
                stored = make(session, owner)
            made = list(map(runs.describe, stored))
        self.services.changed(made[0].id, may_wait=True)
        return made


Queueing = Annotated[_Queueing, Depends()]
