"""A run, its attempts, its events, and what lists show of it."""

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
    #: A probe's `params` and its script's words, if they hold a secret. Only workers get these.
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

    cursor: Mapped[int] = mapped_column(CURSOR, default=0)
    progress: Mapped[float | None]
    activity: Mapped[str] = mapped_column(default="")
    summary: Mapped[str] = mapped_column(default="")
    values: Mapped[Json] = mapped_column("headline_values", default=dict)
    findings: Mapped[list[Json]] = mapped_column(JSON, default=list)

    pending_cells: Mapped[int] = mapped_column(default=0)
    #: Up to which event, and when, the run's `Metric`s were last brought up to date.
    summarised_cursor: Mapped[int] = mapped_column(CURSOR, default=0)
    summarised_at: Mapped[float] = mapped_column(default=0)

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
    tags: Mapped[list["Tag"]] = relationship(cascade="all, delete-orphan", passive_deletes=True)

    @property
    def gpus(self) -> int:
        """A study takes none itself, and has its trials'. One from an older release has 0 there."""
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

    run_id: Mapped[str] = part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)


class Attempt(Base):
    """One process's turn at a run. `outcome` is unset while it holds the lease."""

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

    run_id: Mapped[str] = part_of_run()
    cursor: Mapped[int] = mapped_column(CURSOR, primary_key=True)
    attempt: Mapped[int]
    type: Mapped[str]
    payload: Mapped[str]


class Metric(Base):
    """A metric of a tracked run, as its curve has it. A value that is not finite is NULL."""

    __tablename__ = "metrics"

    run_id: Mapped[str] = part_of_run()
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
    """A leaf of a run's `params`, to filter and sort by.

    Text such as "1e-3" has both cells, and so has an integer that a float may round.
    """

    __tablename__ = "params"

    run_id: Mapped[str] = part_of_run()
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    number: Mapped[float | None]
    text: Mapped[str | None]


class StudyTrial(Base):
    """`record` is a `tuning.trial.Trial`. Together, a study's are its whole state.

    A running search keeps here the trials that it offers to its helpers: see `jobs/offers.py`.
    """

    __tablename__ = "trials"

    study_id: Mapped[str] = part_of_run()
    number: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str | None] = mapped_column(index=True)
    record: Mapped[Json]
    #: The outcome that its job has sent. It counts once that job has succeeded.
    reported: Mapped[Json | None]
