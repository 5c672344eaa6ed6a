"""The tables that only MLflow's client needs."""

from sqlalchemy.orm import Mapped, mapped_column

from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models.base import Base


class Experiment(Base):
    """A project that MLflow's client created. The client expects it to exist before it has runs."""

    __tablename__ = "experiments"

    name: Mapped[str] = mapped_column(primary_key=True)


class RecentWrite(Base):
    """The digest of a batch from MLflow's client, by which a retry of that batch is recognized."""

    __tablename__ = "recent_writes"

    digest: Mapped[str] = mapped_column(primary_key=True)
    received_at: Mapped[float] = mapped_column(default=Now())
