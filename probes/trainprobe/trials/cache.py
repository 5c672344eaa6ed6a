"""Caching a probe's finished work, with its events and its cost."""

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

#: A finished piece of work, as JSON data: its result, its events and its cost.
Record = dict[str, Any]
_EVENTS: TypeAdapter[list[events.Event]] = TypeAdapter(list[events.Event])


@dataclass(frozen=True)
class TrialCache:
    """The cache for one starting point, whose state `fingerprint` identifies."""

    trainer: Trainer
    store: Cache | None = None
    fingerprint: str = ""
    #: If the fingerprint may miss a change in the data, only work of this scope is reused.
    scope: str = ""

    @property
    def key_prefix(self) -> str:
        return digest([self.fingerprint, self.scope])

    def after(self, change: object) -> "TrialCache":
        """Return the cache for the starting point that this change leads to."""
        return replace(self, fingerprint=digest([self.fingerprint, change])) if self.store else self

    def remember(
        self, what: str, settings: object, out: Reporter, work: Callable[[Reporter], Any]
    ) -> Any:
        """Return the result of `work` as JSON data. A hit replays its events, and counts its cost.

        The state in which `work` leaves the model is not cached, so the caller must rewind.
        """
        if self.store is None:
            return work(out)
        if record := self.find(what, settings):
            result = self.replay(record, out)
            out.reused(what)
            return result
        record = self.record(out, work)
        self.keep(what, settings, record)
        return record["result"]

    def record(self, out: Reporter, work: Callable[[Reporter], Any]) -> Record:
        """Do `work`, and return its result with its events and its cost."""
        emitted: list[events.AnyEvent] = []

        def note(event: events.AnyEvent) -> None:
            out.emit(event)
            if not isinstance(event, events.Progress):
                emitted.append(event)

        before = self.trainer.usage.copy()
        result = work(replace(out, emit=note))
        usage = self.trainer.usage.since(before)
        return {"result": result, "events": _EVENTS.dump_json(emitted).decode(), "usage": usage}

    def replay(self, record: Record, out: Reporter) -> Any:
        """Emit a record's events, count its cost, and return its result."""
        for event in _EVENTS.validate_json(record["events"]):
            out.emit(event.model_copy(update={"stage": out.stage}))
        self.trainer.usage.add(record["usage"])
        return record["result"]

    def find(self, what: str, settings: object) -> Record | None:
        return self.store.get(self._key(what, settings), json.load) if self.store else None

    def keep(self, what: str, settings: object, record: Record) -> None:
        if self.store:
            content = json.dumps(record).encode()
            self.store.put(self._key(what, settings), lambda file: file.write(content))

    def _key(self, what: str, settings: object) -> str:
        slug = re.sub(r"\W+", "-", what.removeprefix("a "))
        return f"{self.key_prefix}_{slug}_{digest(settings)}"
