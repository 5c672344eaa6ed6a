"""Uploaded code, and a run's files."""

from sqlalchemy import JSON, BigInteger, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models.base import Base, Json


class Bundle(Base):
    __tablename__ = "bundles"

    digest: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[float] = mapped_column(default=Now())
    files: Mapped[Json]
    content: Mapped[bytes] = mapped_column(deferred=True)


class File(Base):
    """A file of a run. An image or a logged file has a row for each version."""

    __tablename__ = "files"
    __table_args__ = (Index(None, "run_id", "path"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    path: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    step: Mapped[float | None]
    pieces: Mapped[list[str]] = mapped_column(JSON)
    saved_at: Mapped[float] = mapped_column(default=Now())
    #: The name under which it was logged, if it was.
    key: Mapped[str | None]
    caption: Mapped[str] = mapped_column(default="")


class Piece(Base):
    """An object in the file store.

    The row is written before the object and deleted after it, so no object is ever orphaned.
    """

    __tablename__ = "pieces"
    __table_args__ = (Index(None, "run_id", "digest"),)

    name: Mapped[str] = mapped_column(primary_key=True)
    run_id: Mapped[str]
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    digest: Mapped[str]
    size: Mapped[int]
    is_stored: Mapped[bool] = mapped_column(default=False)
    #: When to delete it. Set only while no file uses it.
    discard_at: Mapped[float | None] = mapped_column(index=True)
    #: A backup in progress keeps it from being deleted until this time.
    held_until: Mapped[float] = mapped_column(default=0)
