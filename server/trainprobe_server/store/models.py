"""The tables. Times are seconds since 1970, by the database's clock."""

from collections.abc import Sequence
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    UniqueConstraint,
    select,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from trainprobe_common.schemas import TRAINING
from trainprobe_server.store.database import Now

Json = dict[str, Any]
_CURSOR = BigInteger().with_variant(Integer, "sqlite")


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

    kind: Mapped[str]
    parent: Mapped[str | None] = mapped_column(index=True)
    #: Whether processes outside the queue report it, as segments. If not, it is a worker's job.
    external: Mapped[bool] = mapped_column(default=False)
    recipe: Mapped[str | None]
    environment: Mapped[Json] = mapped_column(default=dict)
    probe_kind: Mapped[str]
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
    #: A launched run's words, with their secrets. `probe` has them masked, for showing.
    command: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    #: A probe's `params` and its script's `args`, if they hold a secret. Only workers get these.
    unmasked: Mapped[Json | None]
    slots: Mapped[int] = mapped_column(default=1)
    #: When an admin put it first.
    promoted_at: Mapped[float | None]

    state: Mapped[str]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    #: When an external run was ended on the server. Segments from before may add nothing newer.
    cancelled_at: Mapped[float | None]
    attempt: Mapped[int] = mapped_column(default=0)
    failure: Mapped[Json | None]
    created_at: Mapped[float] = mapped_column(default=Now(), index=True)
    started_at: Mapped[float | None]
    ended_at: Mapped[float | None]
    #: Its last sign of life, if what reports it sends no heartbeat.
    heard_at: Mapped[float | None]

    cursor: Mapped[int] = mapped_column(_CURSOR, default=0)
    progress: Mapped[float | None]
    activity: Mapped[str] = mapped_column(default="")
    summary: Mapped[str] = mapped_column(default="")
    values: Mapped[Json] = mapped_column("headline_values", default=dict)
    findings: Mapped[list[Json]] = mapped_column(JSON, default=list)

    pending_cells: Mapped[int] = mapped_column(default=0)
    #: Up to which event, and when, the run's `Metric`s were last brought up to date.
    summarised_cursor: Mapped[int] = mapped_column(_CURSOR, default=0)
    summarised_at: Mapped[float] = mapped_column(default=0)

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
    tags: Mapped[list["Tag"]] = relationship(cascade="all, delete-orphan", passive_deletes=True)

    @property
    def is_training(self) -> bool:
        return self.kind in TRAINING

    @property
    def is_trial(self) -> bool:
        return "trial" in self.probe and not self.external

    @property
    def carries_on(self) -> bool:
        """Whether each attempt adds to the last, where a probe's starts afresh."""
        return self.external or self.is_training


class DeletedRun(Base):
    """Keeps a process or a spool from bringing a run back."""

    __tablename__ = "deleted_runs"

    id: Mapped[str] = mapped_column(primary_key=True)
    deleted_at: Mapped[float] = mapped_column(default=Now())
    #: The id under which a process that resumes it afterwards is recorded.
    successor: Mapped[str]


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
    other_slot_keys: Mapped[list[str]] = mapped_column(JSON, default=list)
    sequence: Mapped[int] = mapped_column(default=0)
    console_characters: Mapped[int] = mapped_column(default=0)
    lease_expires_at: Mapped[float]
    outcome: Mapped[str | None]
    started_at: Mapped[float] = mapped_column(default=Now())
    ended_at: Mapped[float | None]
    #: The user's or worker's token that it was granted to, and with which it stops working.
    granted_to: Mapped[str | None]

    # The rest is for segments, whose times say when they ran, and not when they were sent.
    #: What to add to its process's times to get the server's.
    clock_offset: Mapped[float] = mapped_column(default=0)
    active_at: Mapped[float | None]
    failure: Mapped[Json | None]
    resumed: Mapped[bool] = mapped_column(default=False)
    #: Where its relative steps count from.
    first_step: Mapped[float | None]
    #: How often another process took over inside a launched job, as when torchrun restarts it.
    restarts: Mapped[int] = mapped_column(default=0)
    #: The step from which it withdrew the points of earlier segments, if it named one.
    purge_step: Mapped[float | None]
    #: Names the distributed job of which it is rank 0; or is the id of the launched job it ran in.
    job: Mapped[str | None] = mapped_column(index=True)
    #: For another rank, the number of rank 0's segment.
    leader: Mapped[int | None]
    #: If it was imported, how much of its source has been read. Only the importer understands it.
    bookmark: Mapped[Json | None]

    @property
    def last_active(self) -> float:
        return max(self.started_at, self.active_at or 0)

    @staticmethod
    def of_run(session: Session, run_id: str) -> Sequence["Attempt"]:
        query = select(Attempt).where(Attempt.run_id == run_id)
        return session.scalars(query.order_by(Attempt.number)).all()


class Slot(Base):
    __tablename__ = "slots"

    key: Mapped[str] = mapped_column(primary_key=True)
    #: The slot's latest claim, which describes it.
    claim: Mapped[Json]
    mode: Mapped[str] = mapped_column(default="active")
    probes_only: Mapped[bool] = mapped_column(default=False)
    #: When it counts as gone, unless it claims again or is busy with a run.
    expires_at: Mapped[float]
    #: Cleared by a claim, so that notifications do not pile up.
    notified: Mapped[bool] = mapped_column(default=False)


class Event(Base):
    """Every event but `rows`, which are `Pending` or have a `Placement`."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "run_id", "type", "cursor"),)

    run_id: Mapped[str] = _part_of_run()
    cursor: Mapped[int] = mapped_column(_CURSOR, primary_key=True)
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
    stage: Mapped[str] = mapped_column(default="")
    #: These three leave out the rows that are pending. The steps are those since the last restart.
    length: Mapped[int] = mapped_column(BigInteger)
    least_step: Mapped[float | None]
    greatest_step: Mapped[float | None]
    #: What is added to its relative steps, if it has had any.
    step_offset: Mapped[float | None]
    #: For each restart of its attempt: its number, the length, the min and max step, and
    #: whether the steps were not relative.
    stretches: Mapped[list[list[Any]]] = mapped_column(JSON, default=list)
    #: Pairs of a row and a step: the rows before that one (all, for null) from that step on.
    abandoned: Mapped[list[list[Any]]] = mapped_column(JSON, default=list)


class Chunk(Base):
    """Consecutive rows of a series, by column. `outline` holds its minima and maxima."""

    __tablename__ = "chunks"

    series_id: Mapped[int] = mapped_column(
        ForeignKey("series.id", ondelete="CASCADE"), primary_key=True
    )
    number: Mapped[int] = mapped_column(primary_key=True)
    outline: Mapped[bytes]
    data: Mapped[bytes]


class Pending(Base):
    """Rows of many series that are not in chunks yet. `cursor` is that of its last event."""

    __tablename__ = "pending"

    run_id: Mapped[str] = _part_of_run()
    cursor: Mapped[int] = mapped_column(_CURSOR, primary_key=True)
    data: Mapped[bytes]


class Placement(Base):
    """Where one compaction put the rows of each event, so that the stream can be replayed."""

    __tablename__ = "placements"

    run_id: Mapped[str] = _part_of_run()
    cursor: Mapped[int] = mapped_column(_CURSOR, primary_key=True)
    data: Mapped[bytes]


class Metric(Base):
    """A metric of a tracked run, as its curve has it. A value that is not finite is NULL."""

    __tablename__ = "metrics"

    run_id: Mapped[str] = _part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    first: Mapped[float | None]
    least: Mapped[float | None]
    greatest: Mapped[float | None]
    #: The point that was logged last, and its segment.
    last: Mapped[float | None]
    step: Mapped[float | None]
    logged_at: Mapped[float]
    attempt: Mapped[int]
    #: For a loss, the first point that had diverged.
    diverged_step: Mapped[float | None]
    diverged_to: Mapped[str | None]


class Param(Base):
    """A leaf of a run's `params`, to filter and sort by. Text such as "1e-3" has both cells."""

    __tablename__ = "params"

    run_id: Mapped[str] = _part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    number: Mapped[float | None]
    text: Mapped[str | None]


class File(Base):
    """A file of a run. An image has a record for each step at which it was saved."""

    __tablename__ = "files"
    __table_args__ = (Index(None, "run_id", "path"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    path: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    step: Mapped[float | None]
    pieces: Mapped[list[str]] = mapped_column(JSON)
    saved_at: Mapped[float] = mapped_column(default=Now())


class Piece(Base):
    """An object in the file store. Its record comes first and goes last, so none is forgotten."""

    __tablename__ = "pieces"
    __table_args__ = (Index(None, "run_id", "digest"),)

    name: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str]
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    digest: Mapped[str]
    size: Mapped[int]
    is_stored: Mapped[bool] = mapped_column(default=False)
    #: Set while no file needs it.
    discard_at: Mapped[float | None] = mapped_column(index=True)
    #: A backup that is under way needs it.
    held_until: Mapped[float] = mapped_column(default=0)


class Destination(Base):
    """Where alerts go: about one user's runs, or about everyone's."""

    __tablename__ = "destinations"

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    label: Mapped[str]
    url: Mapped[str]
    events: Mapped[list[str]] = mapped_column(JSON)
    #: Until when a server is sending to it.
    busy_until: Mapped[float] = mapped_column(default=0)
    #: Why the last message did not arrive, if it did not.
    problem: Mapped[str | None]
    delivered_at: Mapped[float | None]

    user: Mapped[User | None] = relationship()


class Alert(Base):
    """A message that waits to be delivered. It is committed with the change that it tells of."""

    __tablename__ = "alerts"

    id: Mapped[int] = mapped_column(primary_key=True)
    destination_id: Mapped[int] = mapped_column(
        ForeignKey("destinations.id", ondelete="CASCADE"), index=True
    )
    run_id: Mapped[str | None]
    title: Mapped[str]
    body: Mapped[str]
    retry_at: Mapped[float] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    failed_at: Mapped[float | None]
    #: How often it failed again after another alert had arrived.
    refusals: Mapped[int] = mapped_column(default=0)


class Experiment(Base):
    """A project that MLflow's client has made. It expects to find one that has no run yet."""

    __tablename__ = "experiments"

    name: Mapped[str] = mapped_column(primary_key=True)


class RecentWrite(Base):
    """Points from MLflow's client. Its requests have no numbers, so a retry is known by this."""

    __tablename__ = "recent_writes"

    digest: Mapped[str] = mapped_column(primary_key=True)
    received_at: Mapped[float] = mapped_column(default=Now())


class StudyTrial(Base):
    """`record` is a `tuning.trial.Trial`. Together, a study's are its whole state."""

    __tablename__ = "trials"

    study_id: Mapped[str] = _part_of_run()
    number: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str | None] = mapped_column(index=True)
    record: Mapped[Json]
    #: The outcome that its job has sent. It counts once that job has succeeded.
    reported: Mapped[Json | None]


class View(Base):
    """A saved address of the runs table. `project` is empty for a view of all projects."""

    __tablename__ = "views"
    __table_args__ = (UniqueConstraint("project", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str]
    name: Mapped[str]
    query: Mapped[str]
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"))

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
