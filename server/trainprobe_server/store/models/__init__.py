"""The tables. Times are seconds since 1970, by the database's clock."""

from trainprobe_server.store.models.accounts import Alert, Destination, Token, User, View
from trainprobe_server.store.models.base import Base, Json
from trainprobe_server.store.models.files import Bundle, File, Piece
from trainprobe_server.store.models.runs import (
    Attempt,
    DeletedRun,
    Event,
    Metric,
    Param,
    Run,
    Slot,
    StudyTrial,
    Tag,
)
from trainprobe_server.store.models.series import Chunk, Pending, Placement, Series, StoredHistogram
from trainprobe_server.store.models.tracking import Experiment, RecentWrite
