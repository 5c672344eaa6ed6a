"""The points of a run's series."""

from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from trainprobe_server.store.models.base import CURSOR, Base, Json, part_of_run


class Series(Base):
    """One attempt's part of a series."""

    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("run_id", "attempt", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    attempt: Mapped[int]
    name: Mapped[str]
    #: Each column's kind, `number` or `text`, by name.
    columns: Mapped[Json]
    stage: Mapped[str] = mapped_column(default="")
    #: These three exclude pending rows. The min and max step are those since the last restart.
    length: Mapped[int] = mapped_column(BigInteger)
    least_step: Mapped[float | None]
    greatest_step: Mapped[float | None]
    #: What is added to its relative steps, if it has had any.
    step_offset: Mapped[float | None]
    #: One entry for each process of the attempt that a restart replaced: the restart's number, the
    #: series' length at that time, the min and max step, and whether the steps were absolute.
    stretches: Mapped[list[list[Any]]] = mapped_column(JSON, default=list)
    #: What resumes abandoned, as [row, step] pairs. Each covers the rows before `row` (all rows, if
    #: it is null) whose step is `step` or later.
    abandoned: Mapped[list[list[Any]]] = mapped_column(JSON, default=list)


class Chunk(Base):
    """Consecutive rows of a series, stored by column. `outline` has only its ends and extremes."""

    __tablename__ = "chunks"

    series_id: Mapped[int] = mapped_column(
        ForeignKey("series.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    outline: Mapped[bytes]
    data: Mapped[bytes]


class StoredHistogram(Base):
    __tablename__ = "histograms"
    __table_args__ = (Index(None, "run_id", "key", "step"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    key: Mapped[str]
    step: Mapped[float]
    counts: Mapped[list[float]] = mapped_column(JSON)
    edges: Mapped[list[float]] = mapped_column(JSON)


class Pending(Base):
    """Rows of many series that are not in chunks yet. `cursor` is that of its last event."""

    __tablename__ = "pending"

    run_id: Mapped[str] = part_of_run()
    cursor: Mapped[int] = mapped_column(CURSOR, primary_key=True)
    data: Mapped[bytes]


class Placement(Base):
    """Where a compaction put the rows of each event, so that the event stream can be replayed."""

    __tablename__ = "placements"

    run_id: Mapped[str] = part_of_run()
    cursor: Mapped[int] = mapped_column(CURSOR, primary_key=True)
    data: Mapped[bytes]
