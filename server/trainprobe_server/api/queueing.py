"""What the routes that queue runs share: idempotency, and the limit on a user's queued runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Header

from trainprobe_common.schemas import Name, RequestBody, Run
from trainprobe_server.access import Member
from trainprobe_server.services import ServicesDep
from trainprobe_server.store.jobs import submitting
from trainprobe_server.store.runs import runs


@dataclass
class _Queueing:
    caller: Member
    services: ServicesDep
    idempotency_key: Annotated[Name | None, Header()] = None

    def one(self, make: Callable[..., Any], request: RequestBody) -> Run:
        """Queue one run with `make(session, owner, request, idempotency_key)`."""
        key = self.idempotency_key
        return self.several(lambda session, owner: [make(session, owner, request, key)], [key])[0]

    def several(self, make: Callable[..., list[Any]], keys: list[str | None]) -> list[Run]:
        """Queue a run for each key in one transaction. A retry gets the same runs back."""
        owner, limit = self.caller.user, self.services.settings.max_queued_per_user
        with self.services.database.write() as session:
            if not (stored := submitting.find_by_idempotency_keys(session, owner, keys)):
                submitting.check_queue_limit(session, owner, len(keys), limit)
                stored = make(session, owner)
            made = list(map(runs.describe, stored))
        self.services.changed(made[0].id, may_be_queued=True)
        return made


Queueing = Annotated[_Queueing, Depends()]
