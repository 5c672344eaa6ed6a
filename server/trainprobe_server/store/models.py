"""The tables. Times are seconds since 1970, by the database's clock."""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from trainprobe_server.store.database import Now

Json = dict[str, Any]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, float: Double, Json: JSON(none_as_null=True)}


def _part_of_run() -> Mapped[str]:
    return mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    disabled: Mapped[bool] = mapped_column(default=False)
    #: When a run of theirs last started.
    served_at: Mapped[float] = mapped_column(default=0)


class Token(Base):
    """`kind` is `api`, `link` (it only signs a browser in) or `session` (that browser's cookie)."""

    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[str]
    label: Mapped[str]
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    #: Revoking a token ends the links and sessions that came from it.
    parent_id: Mapped[str | None] = mapped_column(ForeignKey("tokens.id", ondelete="CASCADE"))
    created_at: Mapped[float] = mapped_column(default=Now())
    expires_at: Mapped[float | None]

    user: Mapped[User] = relationship(lazy="joined", innerjoin=True)


class Bundle(Base):
    __tablename__ = "bundles"

    digest: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[float] = mapped_column(default=Now())
    files: Mapped[Json]
    content: Mapped[bytes] = mapped_column(deferred=True)


class Run(Base):
    """Also the run's summary row, kept up to date as events arrive."""

    __tablename__ = "runs"
    __table_args__ = (
        UniqueConstraint("owner_id", "idempotency_key"),
        Index(None, "state", "created_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    idempotency_key: Mapped[str | None]
    name: Mapped[str]
    project: Mapped[str | None]
    group: Mapped[str | None] = mapped_column("group_name", index=True)
    note: Mapped[str] = mapped_column(default="")

    tracked: Mapped[bool] = mapped_column(default=False)
    recipe: Mapped[str | None]
    environment: Mapped[Json] = mapped_column(default=dict)
    kind: Mapped[str]
    probe: Mapped[Json]
    params: Mapped[Json]
    seed: Mapped[int] = mapped_column(BigInteger)
    code: Mapped[Json | None]
    bundle_digest: Mapped[str | None] = mapped_column(ForeignKey("bundles.digest"), index=True)
    time_limit: Mapped[float | None]
    memory_limit: Mapped[float | None]
    cache: Mapped[bool] = mapped_column(default=True)
    queue: Mapped[str] = mapped_column(default="default")
    device: Mapped[str | None]
    min_gpu_memory: Mapped[float | None]
    priority: Mapped[int] = mapped_column(default=0)
    #: When an admin put it first.
    promoted_at: Mapped[float | None]

    state: Mapped[str]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int] = mapped_column(default=0)
    failure: Mapped[Json | None]
    created_at: Mapped[float] = mapped_column(default=Now(), index=True)
    started_at: Mapped[float | None]
    ended_at: Mapped[float | None]

    cursor: Mapped[int] = mapped_column(default=0)
    progress: Mapped[float | None]
    activity: Mapped[str] = mapped_column(default="")
    summary: Mapped[str] = mapped_column(default="")
    values: Mapped[Json] = mapped_column("headline_values", default=dict)

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
    tags: Mapped[list["Tag"]] = relationship(cascade="all, delete-orphan", passive_deletes=True)


class Tag(Base):
    __tablename__ = "tags"

    run_id: Mapped[str] = _part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)


class Attempt(Base):
    """One process's turn at a run. `outcome` is unset while it holds the lease."""

    __tablename__ = "attempts"
    __table_args__ = (Index(None, "outcome", "lease_expires_at"),)

    run_id: Mapped[str] = _part_of_run()
    number: Mapped[int] = mapped_column(primary_key=True)
    claim_id: Mapped[str] = mapped_column(index=True)
    token_hash: Mapped[str]
    slot_key: Mapped[str | None] = mapped_column(ForeignKey("slots.key"))
    sequence: Mapped[int] = mapped_column(default=0)
    console_characters: Mapped[int] = mapped_column(default=0)
    lease_expires_at: Mapped[float]
    outcome: Mapped[str | None]
    started_at: Mapped[float] = mapped_column(default=Now())
    ended_at: Mapped[float | None]


class Slot(Base):
    __tablename__ = "slots"

    key: Mapped[str] = mapped_column(primary_key=True)
    #: The slot's latest claim, which describes it.
    claim: Mapped[Json]
    mode: Mapped[str] = mapped_column(default="active")
    #: When it counts as gone, unless it claims again or is busy with a run.
    expires_at: Mapped[float]
    #: Cleared by a claim, so that notifications do not pile up.
    notified: Mapped[bool] = mapped_column("rung", default=False)


class Event(Base):
    """The payload of a `rows` event only points into the chunks, where the points are kept."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "run_id", "type", "cursor"),)

    run_id: Mapped[str] = _part_of_run()
    cursor: Mapped[int] = mapped_column(primary_key=True)
    attempt: Mapped[int]
    type: Mapped[str]
    payload: Mapped[str]


class Series(Base):
    __tablename__ = "series"
    __table_args__ = (UniqueConstraint("run_id", "attempt", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    attempt: Mapped[int]
    name: Mapped[str]
    #: Each column's name, to `number` or `text`.
    columns: Mapped[Json]
    length: Mapped[int] = mapped_column(BigInteger)


class Chunk(Base):
    """Consecutive rows of a series, by column. `outline` holds its minima and maxima."""

    __tablename__ = "chunks"

    series_id: Mapped[int] = mapped_column(
        ForeignKey("series.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    outline: Mapped[bytes]
    data: Mapped[bytes]
