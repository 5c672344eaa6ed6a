"""From a batch's `rows` and `metrics` events to pending points, in a fixed number of queries."""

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
# The columns come as text, which is the same for hundreds of series and so is parsed once.
_KNOWN = select(Series.name, Series.id, cast(Series.columns, Text), Series.step_offset).where(
    Series.run_id == bindparam("run"), Series.attempt == bindparam("attempt")
)


class _Known(NamedTuple):
    """Series, by column: an object for each would cost more than its point does."""

    names: Sequence[str] = ()
    ids: Sequence[int] = ()
    columns: Sequence[str] = ()
    step_offsets: Sequence[float | None] = ()

    def only(self, names: list[str]) -> "_Known":
        """In their order."""
        place = dict(zip(self.names, itertools.count()))
        places = [place[name] for name in names]
        columns: Sequence[Sequence[Any]] = self
        return _Known(*([column[at] for at in places] for column in columns))


@dataclass
class _Group:
    """Rows that have the same columns. The first three lists have an item for each event."""

    names: list[str] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    cursors: list[int] = field(default_factory=list)
    cells: dict[str, list[Any]] = field(default_factory=dict)


class Arrivals:
    """The points of one batch."""

    def __init__(self) -> None:
        self._groups: dict[Columns, _Group] = {}
        self._stages: dict[str, str] = {}
        self._metrics: set[str] = set()
        #: These are set by `store`: the pending records, and by id each series' stage and name.
        self.records: list[Block] = []
        self.names: dict[int, tuple[str, str]] = {}
        self.charts: list[Drawing] = []

    def add(self, event: Rows | Metrics, cursor: int) -> int:
        """In the stream, each series' rows are one event. Gives the cursor of the last."""
        if isinstance(event, Rows):
            names, counts, text = [event.qualify(event.series)], [event.count], event.text
        else:
            names, counts, text = list(map(event.qualify, event.names)), event.counts, {}
            self._metrics.update(names)
        numbers = event.numbers
        columns = (*((name, "number") for name in numbers), *((name, "text") for name in text))
        group = self._groups.setdefault(columns, _Group())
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
        known = _known(session, run, attempt)
        had = set(known.names)
        if new := [name for name in self._stages if name not in had]:
            self._create(session, run, attempt, new, len(had))
            known = _known(session, run, attempt)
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

    def _create(self, session: Session, run: Run, attempt: int, new: list[str], had: int) -> None:
        if max(map(len, new)) > limits.NAME_CHARACTERS:
            raise TooLarge(
                f"A series' name may have {limits.NAME_CHARACTERS} characters. Shorten it."
            )
        if had + len(new) > limits.SERIES_PER_RUN:
            raise TooLarge(
                f"A run may have {limits.SERIES_PER_RUN:,} series, so `{new[-1]}` is refused."
            )
        if undrawn := self._metrics.intersection(new):
            undrawn -= set(session.scalars(select(Series.name).where(Series.run_id == run.id)))
        self.charts = [_metric_chart(self._stages[name], name) for name in new if name in undrawn]
        place = {"run_id": run.id, "attempt": attempt, "columns": {}, "length": 0}
        records = [place | {"name": name, "stage": self._stages[name]} for name in new]
        session.connection().execute(insert(Series), records)
        if attempt > 1:  # they may go back on earlier points, which should show at once
            run.summarised_at = 0


def is_metric(block: Block) -> bool:
    return all(name in block and block[name].dtype != object for name in ("step", "value"))


def unqualified(stage: str, name: str) -> str:
    return name.removeprefix(f"{stage}/") if stage else name


def _known(session: Session, run: Run, attempt: int) -> _Known:
    found = session.connection().execute(_KNOWN, {"run": run.id, "attempt": attempt})
    return _Known(*zip(*found.all(), strict=True))


def _metric_chart(stage: str, qualified: str) -> Drawing:
    name = unqualified(stage, qualified)
    trace = Trace(series=name, x="step", y="value")
    chart = Chart(title=name, x=Axis(title="step"), y=Axis(title=""), traces=[trace])
    return Drawing(stage=stage, name=name, chart=chart)


@lru_cache(maxsize=256)
def _has_columns(stored: str, columns: Columns) -> bool:
    return set(columns) <= set(from_json(stored).items())


def _declare_columns(session: Session, found: _Known, columns: Columns) -> None:
    short = {stored for stored in set(found.columns) if not _has_columns(stored, columns)}
    lacking = [each for each, has in zip(found.ids, found.columns, strict=True) if has in short]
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


def _step_offsets(session: Session, run: Run, attempt: int, found: _Known) -> list[float]:
    """Where a resumed run carries on: after its last logged step, and after the series' own.

    Each is settled once, so that points of an earlier segment that come late shift nothing.
    """
    if None not in found.step_offsets:
        return [offset or 0 for offset in found.step_offsets]
    first, ends = _carry_on(session, run, attempt)
    offsets = {}
    for stored in session.scalars(select(Series).where(Series.id.in_(found.ids))):
        if stored.step_offset is None:
            stored.step_offset = max(first, ends.get(stored.name, 0) * bool(stored.stage))
        offsets[stored.id] = stored.step_offset
    session.flush()
    return [offsets[each] for each in found.ids]


def first_step(session: Session, run: Run, attempt: int) -> float:
    """What is added to the relative steps of this attempt's media."""
    own = session.get(Attempt, (run.id, attempt))
    if own and own.first_step is None:
        return _carry_on(session, run, attempt)[0]
    return (own and own.first_step) or 0


def _carry_on(session: Session, run: Run, attempt: int) -> tuple[float, dict[str, float]]:
    """Settles the attempt's first step. Also gives the step after each earlier series' last."""
    segments = {each.number: each for each in Attempt.of_run(session, run.id)}
    own = segments[attempt]
    ends: dict[str, float] = {}
    logged = 0.0
    for part in series.parts_of(session, run.id):
        end, other = part.next_step, segments[part.series.attempt]
        is_earlier = timeline.position(other) < timeline.position(own)
        if (is_earlier or (other is own and part.series.stretches)) and math.isfinite(end):
            ends[part.series.name] = max(end, ends.get(part.series.name, end))
            logged = logged if part.series.stage else max(logged, end)
    if own.first_step is None:
        own.first_step = logged
    return own.first_step, ends
