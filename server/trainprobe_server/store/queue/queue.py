"""The order of the queue.

Runs that an admin promoted go first. Next is the user with the fewest slots in use, and in a tie
the one whose last run started longest ago. That user's runs go by priority, then by age. A run that
needs several slots can be overtaken only by runs that were queued before its wait began.
"""

import heapq
from collections import Counter, defaultdict, deque
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe_common.schemas import Waiting
from trainprobe_server.store.models import Run, User
from trainprobe_server.store.queue import slots
from trainprobe_server.store.queue.slots import SlotState


class Needs(NamedTuple):
    """What a run requires of its slots."""

    probe: str
    queue: str
    device: str | None
    min_gpu_memory: float | None
    slots: int

    def unmet_by(self, slot: SlotState) -> str | None:
        """Return what the slot lacks, in words that follow "No worker", or `None` if it fits."""
        claim = slot.claim
        if slot.probes_only and self.probe == "command":
            return "has a slot that is not kept for probes"
        if self.queue not in claim.slot.queues:
            return f"serves the queue `{self.queue}`"
        if self.device not in (None, claim.slot.kind):
            return f"has a {self.device} device"
        if (self.min_gpu_memory or 0) > claim.slot.memory_gb:
            return f"has a GPU with {self.min_gpu_memory:g} GB"
        return None if self.probe in claim.probes else f"is new enough to run {self.probe}"

    def machines(self, states: list[SlotState]) -> list[list[SlotState]]:
        """Return the suitable slots of each machine that has enough, the most idle first."""
        fitting = defaultdict(list)
        for slot in states:
            if (slot.run_id or not slot.unavailable) and self.unmet_by(slot) is None:
                fitting[slot.claim.slot.worker, slot.claim.slot.kind].append(slot)
        enough = (group for group in fitting.values() if len(group) >= self.slots)
        return sorted(enough, key=lambda group: -sum(slot.is_free for slot in group))


def in_order(session: Session) -> list[tuple[str, Needs]]:
    """Return the queued runs' ids and needs, in the order that they would start if none ended."""
    columns = (Run.id, Run.owner_id, Run.promoted_at, Run.created_at, User.served_at)
    needs = (Run.probe_kind, Run.queue, Run.device, Run.min_gpu_memory, Run.slots)
    query = select(*columns, *needs).join(User).where(Run.state == "queued")
    queued = session.execute(query.order_by(Run.priority.desc(), Run.created_at, Run.id)).all()
    if not queued:
        return []
    holds_slots = (Run.state == "running", ~Run.external, Run.kind != "study", ~Run.is_helper)
    jobs = select(Run.owner_id, func.sum(Run.slots)).where(*holds_slots)
    running = Counter(dict(session.execute(jobs.group_by(Run.owner_id)).all()))

    order = sorted((run for run in queued if run.promoted_at), key=lambda run: -run.promoted_at)
    running.update(run.owner_id for run in order for _ in range(run.slots))
    by_owner: defaultdict[int, deque[Any]] = defaultdict(deque)
    for run in queued:
        if not run.promoted_at:
            by_owner[run.owner_id].append(run)
    latest = max(run.served_at for run in queued)
    turns = sorted(
        (running[owner], runs[0].served_at, at, owner)
        for at, (owner, runs) in enumerate(by_owner.items())
    )
    while turns:
        count, _, arrival, owner = heapq.heappop(turns)
        order.append(by_owner[owner].popleft())
        if by_owner[owner]:
            heapq.heappush(turns, (count + order[-1].slots, latest + len(order), arrival, owner))
    for large in {run.owner_id: run for run in reversed(order) if run.slots > 1}.values():
        began, place = max(large.created_at, large.served_at), order.index(large)
        newer = (
            i for i in range(place) if order[i].created_at > began and not order[i].promoted_at
        )
        order.insert(next(newer, place), order.pop(place))
    return [(run.id, Needs._make(run[-len(needs) :])) for run in order]


def waiting(session: Session) -> dict[str, Waiting]:
    """Return each queued run's place and its reason for waiting, in queue order."""
    online = [slot for slot in slots.read_all(session) if slot.online]

    @cache
    def reason(needs: Needs, is_behind_large_run: bool) -> str:
        if not online:
            return "No worker is connected."
        lacks = [needs.unmet_by(slot) for slot in online]
        suitable = [slot for slot, lack in zip(online, lacks, strict=True) if lack is None]
        if not suitable:
            return f"No worker {' and '.join(dict.fromkeys(map(str, lacks)))}."
        if needs.slots > 1:
            if not (machines := needs.machines(online)):
                return f"No machine has {needs.slots} slots that could run it."
            if (free := sum(slot.is_free for slot in machines[0])) < needs.slots:
                return f"It needs {needs.slots} slots of one machine, and has {free} so far."
        states = {"busy" if slot.run_id else slot.unavailable for slot in suitable}
        if None in states and is_behind_large_run:
            return "The free slots may be held for a run ahead of it, which needs several."
        if None in states:
            return "A free slot is about to take it."
        return f"Every slot that could run it is {' or '.join(sorted(map(str, states)))}."

    order = in_order(session)
    holds_slots = cache(lambda needs: needs.slots > 1 and needs.machines(online))
    first_large = next((i for i, (_, needs) in enumerate(order) if holds_slots(needs)), len(order))
    return {
        run_id: Waiting(place=index + 1, reason=reason(needs, index > first_large))
        for index, (run_id, needs) in enumerate(order)
    }
