"""Not doing a finished piece of work twice."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic import TypeAdapter

from trainprobe.caching.digest import digest
from trainprobe.caching.store import Cache
from trainprobe.engine.trainer import Trainer
from trainprobe.reporting import events
from trainprobe.reporting.reporter import Reporter

_EVENTS: TypeAdapter[list[events.Event]] = TypeAdapter(list[events.Event])


@dataclass(frozen=True)
class TrialCache:
    """`fingerprint` stands for the trainer's state at the probe's starting point."""

    trainer: Trainer
    store: Cache | None = None
    fingerprint: str = ""

    def after(self, change: object) -> "TrialCache":
        """The cache for a starting point that this change has led to."""
        return replace(self, fingerprint=digest([self.fingerprint, change])) if self.store else self

    def remember(
        self, what: str, settings: object, out: Reporter, work: Callable[[Reporter], Any]
    ) -> Any:
        """The result of `work`, as JSON data. A hit replays its events, and counts its cost.

        The state that `work` leaves in the model is not kept, so what follows must rewind.
        """
        if self.store is None:
            return work(out)
        slug = re.sub(r"\W+", "-", what.removeprefix("a "))
        key = f"{self.fingerprint}_{slug}_{digest(settings)}"
        if stored := self.store.get(key, json.load):
            for event in _EVENTS.validate_json(stored["events"]):
                out.emit(event.model_copy(update={"stage": out.stage}))
            self.trainer.usage.add(stored["usage"])
            out.reused(what)
            return stored["result"]

        said: list[events.AnyEvent] = []

        def record(event: events.AnyEvent) -> None:
            out.emit(event)
            if not isinstance(event, events.Progress):
                said.append(event)

        before = self.trainer.usage.copy()
        result = work(replace(out, emit=record))
        usage = self.trainer.usage.since(before)
        stored = {"result": result, "events": _EVENTS.dump_json(said).decode(), "usage": usage}
        self.store.put(key, lambda file: file.write(json.dumps(stored).encode()))
        return result
