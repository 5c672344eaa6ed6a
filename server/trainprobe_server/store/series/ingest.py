"""Storing a batch's `rows` and `metrics` events as pending points, in a fixed number of queries."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json
from sqlalchemy import Text, bindparam, cast, insert, select
from sqlalchemy.orm import Session

from trainprobe.reporting.charts import Axis, Chart, Trace
from trainprobe.reporting.events import Drawing, Rows
from trainprobe_common import limits
from trainprobe_common.schemas import RELATIVE_STEP, Metrics
from trainprobe_server.errors import Invalid, TooLarge
from trainprobe_server.store.models import Attempt, Run, Series
from trainprobe_server.store.series import blocks, pending, series, timeline
from trainprobe_server.store.series.blocks import Block

Columns = tuple[tuple[str, str], ...]
# `columns` is read as text: hundreds of series share the same value, so it is parsed only once.
_STORED_SERIES = select(
    Series.name, Series.id, cast(Series.columns, Text), Series.step_offset
).where(Series.run_id == bindparam("run"), Series.attempt == bindparam("attempt"))


class _StoredSeries(NamedTuple):
    """Stored series as parallel lists, which is much faster than an object for each."""

    names: Sequence[str] = ()
    ids: Sequence[int] = ()
    columns: Sequence[str] = ()
    step_offsets: Sequence[float | None] = ()

    def only(self, names: list[str]) -> "_StoredSeries":
        """Return the named series, in the order of `names`."""
        place = dict(zip(self.names, itertools.count()))
        places = [place[name] for name in names]
        columns: Sequence[Sequence[Any]] = self
        return _StoredSeries(*([column[at] for at in places] for column in columns))


@dataclass
class _RowGroup:
    """Rows with the same columns. The first three lists have an item for each streamed event."""

    names: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    cursors: list[int] = field(default_factory=list)
    cells: dict[str, list[Any]] = field(default_factory=dict)


class IncomingPoints:
    """Collects the points of one batch, and then stores them together."""

    def __init__(self) -> None:
        self._groups: dict[Columns, _RowGroup] = {}
        self._stages: dict[str, str] = {}
        self._metrics: set[str] = set()
        #: `store` sets these: the pending records, each series' stage and name by id, and the
        #: default charts of new metrics.
        self.records: list[Block] = []
        self.names: dict[int, tuple[str, str]] = {}
        self.charts: list[Drawing] = []

    def add(self, event: Rows | Metrics, cursor: int) -> int:
        """Collect an event's points and return the new cursor. Each series takes one number."""
        if isinstance(event, Rows):
            names, counts, text = [event.qualify(event.series)], [event.count], event.text
        else:
            names, counts, text = list(map(event.qualify, event.names)), event.counts, {}
            self._metrics.update(names)
        numbers = event.numbers
        columns = (*((name, "number") for name in numbers), *((name, "text") for name in text))
        group = self._groups.setdefault(columns, _RowGroup())
        group.names += names
        group.counts += counts
        group.cursors += range(cursor + 1, cursor + 1 + len(names))
        table: dict[str, list[Any]] = {**numbers, **text}
        for name, cells in table.items():
            group.cells.setdefault(name, []).extend(cells)
        self._stages |= dict.fromkeys(names, event.stage)
        return cursor + len(names)

    def store(self, session: Session, run: Run, attempt: int) -> None:
        if not self._groups:
            return
        known = _load_series(session, run, attempt)
        existing = set(known.names)
        if new := [name for name in self._stages if name not in existing]:
            self._create(session, run, attempt, new, len(existing))
            known = _load_series(session, run, attempt)
        for columns, group in self._groups.items():
            block = {
                name: np.array(group.cells[name], object if kind == "text" else float)
                for name, kind in columns
            }
            found = known.only(group.names)
            if (RELATIVE_STEP, "number") in columns:
                offsets = _step_offsets(session, run, attempt, found)
                block["step"] = block.pop(RELATIVE_STEP) + np.repeat(offsets, group.counts)
            _declare_columns(session, found, tuple(blocks.kinds(block).items()))
            block[pending.SERIES] = np.repeat(np.array(found.ids, float), group.counts)
            block[pending.CURSOR] = np.repeat(np.array(group.cursors, float), group.counts)
            self.records.append(block)
            stages = map(self._stages.__getitem__, group.names)
            self.names.update(zip(found.ids, zip(stages, group.names, strict=True), strict=True))
        pending.add(session, run, self.records)

    def _create(
        self, session: Session, run: Run, attempt: int, new: list[str], existing_count: int
    ) -> None:
        if max(map(len, new)) > limits.NAME_CHARACTERS:
            raise TooLarge(
                f"A series' name may have {limits.NAME_CHARACTERS} characters. Shorten it."
            )
        if existing_count + len(new) > limits.SERIES_PER_RUN:
            raise TooLarge(
                f"A run may have {limits.SERIES_PER_RUN:,} series, so `{new[-1]}` is refused."
            )
        if undrawn := self._metrics.intersection(new):
            undrawn -= set(session.scalars(select(Series.name).where(Series.run_id == run.id)))
        self.charts = [_metric_chart(self._stages[name], name) for name in new if name in undrawn]
        shared = {"run_id": run.id, "attempt": attempt, "columns": {}, "length": 0}
        records = [shared | {"name": name, "stage": self._stages[name]} for name in new]
        session.connection().execute(insert(Series), records)
        if attempt > 1:  # they may replace earlier points, which the summary should show at once
            run.summarised_at = 0


def is_metric(block: Block) -> bool:
    return all(name in block and block[name].dtype != object for name in ("step", "value"))


def unqualified(stage: str, name: str) -> str:
    return name.removeprefix(f"{stage}/") if stage else name


def _load_series(session: Session, run: Run, attempt: int) -> _StoredSeries:
    found = session.connection().execute(_STORED_SERIES, {"run": run.id, "attempt": attempt})
    return _StoredSeries(*zip(*found.all(), strict=True))


def _metric_chart(stage: str, qualified: str) -> Drawing:
    name = unqualified(stage, qualified)
    trace = Trace(series=name, x="step", y="value")
    chart = Chart(title=name, x=Axis(title="step"), y=Axis(title=""), traces=[trace])
    return Drawing(stage=stage, name=name, chart=chart)


@lru_cache(maxsize=256)
def _has_columns(stored: str, columns: Columns) -> bool:
    return set(columns) <= set(from_json(stored).items())


def _declare_columns(session: Session, found: _StoredSeries, columns: Columns) -> None:
    incomplete = {stored for stored in set(found.columns) if not _has_columns(stored, columns)}
    lacking = [
        each
        for each, declared in zip(found.ids, found.columns, strict=True)
        if declared in incomplete
    ]
    for stored in session.scalars(select(Series).where(Series.id.in_(lacking))) if lacking else ():
        for name, kind in columns:
            if stored.columns.get(name, kind) != kind:
                raise Invalid(
                    "events", f"Column `{name}` of `{stored.name}` cannot change to {kind}"
                )
        stored.columns = stored.columns | dict(columns)
        if len(stored.columns) > limits.COLUMNS_PER_SERIES:
            raise TooLarge(
                f"A series may have {limits.COLUMNS_PER_SERIES} columns. Split `{stored.name}`."
            )
    if lacking:
        session.flush()


def _step_offsets(session: Session, run: Run, attempt: int, found: _StoredSeries) -> list[float]:
    """Return what to add to each series' relative steps, so that a resumed run continues.

    Each offset is fixed on first use, so that late points of an earlier segment shift nothing.
    """
    if None not in found.step_offsets:
        return [offset or 0 for offset in found.step_offsets]
    first, ends = _resume_steps(session, run, attempt)
    offsets = {}
    for stored in session.scalars(select(Series).where(Series.id.in_(found.ids))):
        if stored.step_offset is None:
            stored.step_offset = max(first, ends.get(stored.name, 0) * bool(stored.stage))
        offsets[stored.id] = stored.step_offset
    session.flush()
    return [offsets[each] for each in found.ids]


def first_step(session: Session, run: Run, attempt: int) -> float:
    """Return what to add to the relative steps of this attempt's media."""
    segment = session.get(Attempt, (run.id, attempt))
    if segment and segment.first_step is None:
        return _resume_steps(session, run, attempt)[0]
    return (segment and segment.first_step) or 0


def _resume_steps(session: Session, run: Run, attempt: int) -> tuple[float, dict[str, float]]:
    """Fix and return the attempt's first step, with the next step of each earlier series."""
    segments = {each.number: each for each in Attempt.of_run(session, run.id)}
    segment = segments[attempt]
    ends: dict[str, float] = {}
    logged = 0.0
    for part in series.parts_of(session, run.id):
        end, other = part.next_step, segments[part.series.attempt]
        is_earlier = timeline.position(other) < timeline.position(segment)
        if (is_earlier or (other is segment and part.series.stretches)) and math.isfinite(end):
            ends[part.series.name] = max(end, ends.get(part.series.name, end))
            logged = logged if part.series.stage else max(logged, end)
    if segment.first_step is None:
        segment.first_step = logged
    return segment.first_step, ends
