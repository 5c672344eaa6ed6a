"""Whose turn it is.

Runs that an admin promoted go first. Then the user with the fewest running goes, and among those
the longest unserved; and of that user's runs, the one of highest priority, then the oldest.
"""

import heapq
from collections import Counter, defaultdict, deque
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe_common.protocol import Claim
from trainprobe_common.schemas import Waiting
from trainprobe_server.store import slots
from trainprobe_server.store.models import Run, User


class Needs(NamedTuple):
    probe: str
    queue: str
    device: str | None
    min_gpu_memory: float | None

    def unmet_by(self, claim: Claim) -> str | None:
        """What the slot lacks, in words that follow "No worker"."""
        if self.queue not in claim.slot.queues:
            return f"serves the queue `{self.queue}`"
        if self.device not in (None, claim.slot.kind):
            return f"has a {self.device} device"
        if (self.min_gpu_memory or 0) > claim.slot.memory_gb:
            return f"has a GPU with {self.min_gpu_memory:g} GB"
        return None if self.probe in claim.probes else f"is new enough to run {self.probe}"


def in_order(session: Session) -> list[tuple[str, Needs]]:
    """The waiting runs' ids and needs, as they would start if no running one ended."""
    columns = (Run.id, Run.owner_id, Run.promoted_at, User.served_at)
    needs = (Run.probe_kind, Run.queue, Run.device, Run.min_gpu_memory)
    query = select(*columns, *needs).join(User).where(Run.state == "queued")
    queued = session.execute(query.order_by(Run.priority.desc(), Run.created_at, Run.id)).all()
    if not queued:
        return []
    jobs = select(Run.owner_id, func.count()).where(Run.state == "running", ~Run.external)
    running = Counter(dict(session.execute(jobs.group_by(Run.owner_id)).all()))

    order = sorted((run for run in queued if run.promoted_at), key=lambda run: -run.promoted_at)
    running.update(run.owner_id for run in order)
    own: defaultdict[int, deque[Any]] = defaultdict(deque)
    for run in queued:
        if not run.promoted_at:
            own[run.owner_id].append(run)
    latest = max(run.served_at for run in queued)
    turns = sorted(
        (running[owner], runs[0].served_at, at, owner)
        for at, (owner, runs) in enumerate(own.items())
    )
    while turns:
        count, _, arrival, owner = heapq.heappop(turns)
        order.append(own[owner].popleft())
        if own[owner]:
            heapq.heappush(turns, (count + 1, latest + len(order), arrival, owner))
    return [
        (run.id, Needs(run.probe_kind, run.queue, run.device, run.min_gpu_memory)) for run in order
    ]


def waiting(session: Session) -> dict[str, Waiting]:
    """Each waiting run's place, and why it waits, in the queue's order."""
    online = [slot for slot in slots.read_all(session) if slot.online]

    @cache
    def reason(needs: Needs) -> str:
        if not online:
            return "No worker is connected."
        lacks = [needs.unmet_by(slot.claim) for slot in online]
        able = [slot for slot, lack in zip(online, lacks, strict=True) if lack is None]
        if not able:
            return f"No worker {' and '.join(dict.fromkeys(map(str, lacks)))}."
        states = {"busy" if slot.run_id else slot.unavailable for slot in able}
        if None in states:
            return "A free slot is about to take it."
        return f"Every slot that could run it is {' or '.join(sorted(map(str, states)))}."

    return {
        run_id: Waiting(place=place, reason=reason(needs))
        for place, (run_id, needs) in enumerate(in_order(session), start=1)
    }
