"""Users, their tokens, their saved views and their alerts."""

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models.base import Base


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    disabled: Mapped[bool] = mapped_column(default=False)
    #: When one of the user's runs last started.
    served_at: Mapped[float] = mapped_column(default=0)


class Token(Base):
    """A credential. `kind` is `api`, `link` (for signing a browser in) or `session` (a cookie)."""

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


class Destination(Base):
    """A URL that gets the alerts about one user's runs, or about everyone's."""

    __tablename__ = "destinations"

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    label: Mapped[str]
    url: Mapped[str]
    events: Mapped[list[str]] = mapped_column(JSON)
    #: A server is sending to it until this time.
    busy_until: Mapped[float] = mapped_column(default=0)
    #: Why the last message did not arrive, if it did not.
    problem: Mapped[str | None]
    delivered_at: Mapped[float | None]

    user: Mapped[User | None] = relationship()


class Alert(Base):
    """An undelivered message. It is committed together with the change that it reports."""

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
    #: How many times it failed even though another alert had been delivered in between.
    refusals: Mapped[int] = mapped_column(default=0)


class View(Base):
    """A saved query of the Runs or Compare page. `project` is empty if it is for all projects."""

    __tablename__ = "views"
    __table_args__ = (UniqueConstraint("project", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project: Mapped[str]
    name: Mapped[str]
    page: Mapped[str] = mapped_column(default="runs")
    query: Mapped[str]
    owner_id: Mapped[int] = mapped_column(ForeignKey("users.id"))

    owner: Mapped[User] = relationship(lazy="joined", innerjoin=True)
