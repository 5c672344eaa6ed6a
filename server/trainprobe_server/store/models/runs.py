"""Runs, their attempts and events, and the summaries that the runs table shows."""

from collections.abc import Sequence

from sqlalchemy import JSON, BigInteger, ColumnElement, ForeignKey, Index, UniqueConstraint, select
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, Session, mapped_column, relationship

from trainprobe_common.offers import HELPER
from trainprobe_common.schemas import TRAINING
from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models.accounts import User
from trainprobe_server.store.models.base import CURSOR, Base, Json, part_of_run


class Run(Base):
    """A run, with a summary of its results that is updated as events arrive."""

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
    #: Whether the user's processes report it, as segments. If not, it is a worker's job.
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
    #: A launched run's command, with its secrets. `probe` has a masked copy for display.
    command: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    #: A probe's params and script arguments, if they contain a secret. Only workers get these.
    unmasked: Mapped[Json | None]
    slots: Mapped[int] = mapped_column(default=1)
    #: When an admin moved it to the front of the queue.
    promoted_at: Mapped[float | None]

    state: Mapped[str]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    #: When an external run was cancelled. Segments that started earlier may add no later data.
    cancelled_at: Mapped[float | None]
    attempt: Mapped[int] = mapped_column(default=0)
    failure: Mapped[Json | None]
    created_at: Mapped[float] = mapped_column(default=Now(), index=True)
    started_at: Mapped[float | None]
    ended_at: Mapped[float | None]
    #: When it last sent data, if its sender has no heartbeat.
    heard_at: Mapped[float | None]

    #: The number of the run's latest event.
    cursor: Mapped[int] = mapped_column(CURSOR, default=0)
    progress: Mapped[float | None]
    activity: Mapped[str] = mapped_column(default="")
    summary: Mapped[str] = mapped_column(default="")
    values: Mapped[Json] = mapped_column("headline_values", default=dict)
    findings: Mapped[list[Json]] = mapped_column(JSON, default=list)

    #: The size of the run's pending points, which decides when to compact them.
    pending_cells: Mapped[int] = mapped_column(default=0)
    #: The last event that the run's `Metric` rows include, and when they were updated.
    summarised_cursor: Mapped[int] = mapped_column(CURSOR, default=0)
    summarised_at: Mapped[float] = mapped_column(default=0)

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
    tags: Mapped[list["Tag"]] = relationship(cascade="all, delete-orphan", passive_deletes=True)

    @property
    def gpus(self) -> int:
        """The slots that the job, or each trial, takes. Older releases stored 0 for a study."""
        return self.slots or int(self.probe.get("gpus", 1))

    @gpus.setter
    def gpus(self, slots: int) -> None:
        self.slots = slots

    @property
    def is_training(self) -> bool:
        return self.kind in TRAINING

    @property
    def is_trial(self) -> bool:
        return "trial" in self.probe and not self.external

    @hybrid_property
    def is_helper(self) -> bool:
        """Whether it trains trials for its `parent`, a search."""
        return self.probe_kind == HELPER and not self.external

    @is_helper.inplace.expression
    @classmethod
    def _is_helper(cls) -> ColumnElement[bool]:
        return (cls.probe_kind == HELPER) & ~cls.external

    @property
    def accumulates_attempts(self) -> bool:
        """Whether each attempt adds to the earlier ones. A probe's attempt starts over instead."""
        return self.external or self.is_training


class DeletedRun(Base):
    """A tombstone, which keeps a process or a spool from creating the run again."""

    __tablename__ = "deleted_runs"

    id: Mapped[str] = mapped_column(primary_key=True)
    deleted_at: Mapped[float] = mapped_column(default=Now())
    #: The new id for a process that resumes the run after its deletion.
    successor: Mapped[str]


class Tag(Base):
    __tablename__ = "tags"

    run_id: Mapped[str] = part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)


class Attempt(Base):
    """A job's attempt, or an external run's segment. `outcome` is unset while it is running."""

    __tablename__ = "attempts"
    __table_args__ = (Index(None, "outcome", "lease_expires_at"),)

    run_id: Mapped[str] = part_of_run()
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
    #: The id of the user's or worker's token that started it. Revoking that ends its access.
    granted_to: Mapped[str | None]

    # The rest is for segments. Their times are when they ran, not when their data arrived.
    #: The server's clock minus the process's clock.
    clock_offset: Mapped[float] = mapped_column(default=0)
    active_at: Mapped[float | None]
    failure: Mapped[Json | None]
    resumed: Mapped[bool] = mapped_column(default=False)
    #: Where its relative steps count from.
    first_step: Mapped[float | None]
    #: How many times a new process took over in a launched job, as when torchrun restarts it.
    restarts: Mapped[int] = mapped_column(default=0)
    #: The step from which it discards the points of earlier segments, if it gave one.
    purge_step: Mapped[float | None]
    #: For rank 0, the name of its distributed job. For a child run, the launched job's id.
    job: Mapped[str | None] = mapped_column(index=True)
    #: For a rank above 0, the number of rank 0's segment.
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
    #: When it goes offline, unless it claims again or is busy with a run.
    expires_at: Mapped[float]
    #: Cleared by a claim, so that notifications do not pile up.
    notified: Mapped[bool] = mapped_column(default=False)


class Event(Base):
    """An event other than `rows`. Those are stored in `Pending`, and later in chunks."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "run_id", "type", "cursor"),)

    run_id: Mapped[str] = part_of_run()
    cursor: Mapped[int] = mapped_column(CURSOR, primary_key=True)
    attempt: Mapped[int]
    type: Mapped[str]
    payload: Mapped[str]


class Metric(Base):
    """The summary of a training run's metric. A value that is not finite is stored as NULL."""

    __tablename__ = "metrics"

    run_id: Mapped[str] = part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    first: Mapped[float | None]
    #: The min and the max.
    least: Mapped[float | None]
    greatest: Mapped[float | None]
    #: The point that was logged last, and its segment.
    last: Mapped[float | None]
    step: Mapped[float | None]
    logged_at: Mapped[float]
    attempt: Mapped[int]
    #: For a loss, the step and the value at which it first diverged.
    diverged_step: Mapped[float | None]
    diverged_to: Mapped[str | None]


class Param(Base):
    """A leaf of a run's `params`, to filter and sort by.

    A string such as "1e-3" has both a `number` and a `text`, and so does an integer that a float
    may round.
    """

    __tablename__ = "params"

    run_id: Mapped[str] = part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    number: Mapped[float | None]
    text: Mapped[str | None]


class StudyTrial(Base):
    """A study's trial. `record` is a `tuning.trial.Trial`, and the study has no other state.

    A running search also stores the trials that it offers here: see `jobs/offers.py`.
    """

    __tablename__ = "trials"

    study_id: Mapped[str] = part_of_run()
    number: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str | None] = mapped_column(index=True)
    record: Mapped[Json]
    #: The outcome that its job has sent. It counts once that job has succeeded.
    reported: Mapped[Json | None]
