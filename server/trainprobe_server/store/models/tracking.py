"""What only MLflow's client needs."""

from sqlalchemy.orm import Mapped, mapped_column

from trainprobe_server.store.db.database import Now
from trainprobe_server.store.models.base import Base


class Experiment(Base):
    """A project that MLflow's client has made. It expects to find one that has no run yet."""

    __tablename__ = "experiments"

    name: Mapped[str] = mapped_column(primary_key=True)


class RecentWrite(Base):
    """Points from MLflow's client. Its requests have no numbers, so a retry is known by this."""

    __tablename__ = "recent_writes"

    digest: Mapped[str] = mapped_column(primary_key=True)
    received_at: Mapped[float] = mapped_column(default=Now())
