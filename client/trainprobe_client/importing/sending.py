"""What every importer shares: sending what is new, and keeping count."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from trainprobe import OptionError
from trainprobe.reporting.events import Progress
from trainprobe_client.capture.metrics import MOST_METRICS, Tables, as_event, metric_name
from trainprobe_client.transport import Transport
from trainprobe_common.errors import Refused
from trainprobe_common.imports import ImportBatch, Imported
from trainprobe_common.schemas import checked

# A point takes at most 75 bytes of JSON, so these stay well within the limit on a request.
_POINTS_PER_BATCH = 50_000


def digest(*facts: object) -> str:
    """Also the id of a run that has none of its own."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


@dataclass(kw_only=True)
class Import:
    """One import: where it goes, and what has come of it."""

    transport: Transport
    project: str | None
    on_progress: Callable[[Progress], None] = lambda _: None

    runs: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    points: int = 0
    files: int = 0
    #: How many of each kind of thing that has no place here.
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    #: A sentence for each run that is not whole.
    failures: list[str] = field(default_factory=list)

    def bookmarks(self, run_id: str) -> dict[str, dict[str, Any]]:
        answer = self.transport.request("GET", f"/imports/{run_id}")
        self.runs.add(run_id)
        return Imported.model_validate_json(answer.content).bookmarks

    def show(self, share: float, name: str) -> None:
        self.on_progress(Progress(done=round(1000 * min(share, 1)), total=1000, label=name))

    @contextmanager
    def one_run(self, name: str, unreadable: type[Exception] = OSError) -> Iterator[None]:
        """A run that cannot be read, or that the server refuses, does not hold up the others."""
        try:
            yield
        except Refused as refusal:
            if refusal.status == 401 or (refusal.status in (403, 404) and not self.runs):
                raise  # so it would go with every run
            if refusal.status == 410:
                self.left_out["deleted run"] += 1
            else:
                self.failures.append(f"{name}: {refusal}")
        except (OSError, OptionError, unreadable) as error:
            self.failures.append(f"{name}: {error}")


class PartWriter:
    """Gathers the new points of one part of a run, and sends them a batch at a time."""

    def __init__(self, job: Import, run_id: str, part: str, bookmark: dict[str, Any]) -> None:
        self._job, self._run_id, self._part, self._bookmark = job, run_id, part, bookmark
        self._names: dict[str, str] = {}
        self._tables: Tables = {}
        self._count = 0

    @property
    def is_full(self) -> bool:
        return self._count >= _POINTS_PER_BATCH

    def admits(self, key: str) -> bool:
        """Whether the run has room for this metric."""
        if key not in self._names and len(self._names) < MOST_METRICS:
            self._names[key] = metric_name(key)
        return key in self._names

    def add(self, key: str, step: float, at: float, value: float) -> None:
        if name := self._names.get(key) or (self.admits(key) and self._names[key]):
            self._tables.setdefault(name, []).append((step, at, value))
            self._count += 1
        else:
            self._job.left_out[f"point past a run's first {MOST_METRICS:,} metrics"] += 1

    def send(self, bookmark: dict[str, Any], **fields: Any) -> None:
        """`fields` are those of `ImportBatch`."""
        place = {"part": self._part, "before": self._bookmark, "after": bookmark}
        metrics = as_event(self._tables) if self._tables else None
        batch = checked(ImportBatch, fields | place | {"metrics": metrics})
        self._job.transport.request("POST", f"/imports/{self._run_id}", batch, timeout=120)
        self._job.points += self._count
        self._job.changed.add(self._run_id)
        self._bookmark, self._tables, self._count = bookmark, {}, 0
