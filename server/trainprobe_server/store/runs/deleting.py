"""Deleting a run, even when the disk is full."""

from sqlalchemy import delete, exists, or_, select, tuple_, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from trainprobe_common.schemas import new_run_id
from trainprobe_server.errors import Conflict
from trainprobe_server.store.db.database import Database, Now
from trainprobe_server.store.db.space import is_disk_full
from trainprobe_server.store.models import (
    Bundle,
    Chunk,
    DeletedRun,
    Event,
    Piece,
    Run,
    Series,
    User,
)
from trainprobe_server.store.runs import runs, trials

# Keep a new unused bundle this long, since it is uploaded before its run is submitted.
_UPLOAD_GRACE_SECONDS = 3600
_RECORDS_AT_A_TIME = 100


def delete_run(database: Database, run_id: str, user: User) -> None:
    """Delete a run with its events, series and trials, and its code if no other run uses it."""
    try:
        with database.write() as session:
            _remove(session, _get_deletable(session, run_id, user))
    except OperationalError as error:
        if not (database.is_sqlite and is_disk_full(error)):
            raise
        with database.exclusive():  # or other writers would use up the freed space
            database.space.release_reserve()
            _remove_in_batches(database, run_id, user)
    database.free_space()


def _get_deletable(session: Session, run_id: str, user: User) -> Run:
    run = runs.lock_for_user(session, run_id, user)
    if run.state == "running":
        raise Conflict("This run is still running. Cancel it, and delete it once it has ended.")
    return run


def _remove(session: Session, run: Run) -> None:
    for trial in trials.runs_of(session, run) if run.kind == "study" else ():
        if trial.state == "running":
            raise Conflict("A trial of this study is still stopping. Delete it in a moment.")
        _remove(session, trial)
    if run.external:
        session.add(DeletedRun(id=run.id, successor=new_run_id()))
    session.delete(run)
    session.flush()
    unused = ~exists().where(Run.bundle_digest == Bundle.digest)
    old = Bundle.created_at < Now() - _UPLOAD_GRACE_SECONDS
    connection = session.connection()
    connection.execute(delete(Bundle).where(unused, or_(Bundle.digest == run.bundle_digest, old)))
    connection.execute(update(Piece).where(Piece.run_id == run.id).values(discard_at=0))
    connection.execute(update(Run).where(Run.parent == run.id).values(parent=None))


def _remove_in_batches(database: Database, run_id: str, user: User) -> None:
    """Delete in batches that fit in SQLite's write-ahead log, and empty the log between them."""
    chunks = select(Chunk.series_id, Chunk.number).join(Series).where(Series.run_id == run_id)
    events = select(Event.cursor).where(Event.run_id == run_id).limit(_RECORDS_AT_A_TIME)
    for statement in (
        delete(Chunk).where(
            tuple_(Chunk.series_id, Chunk.number).in_(chunks.limit(_RECORDS_AT_A_TIME))
        ),
        delete(Event).where(Event.run_id == run_id, Event.cursor.in_(events)),
    ):
        deleted = 1
        while deleted:
            database.truncate_wal()
            with database.write() as session:
                _get_deletable(session, run_id, user)
                deleted = session.connection().execute(statement).rowcount
    with database.write() as session:
        _remove(session, _get_deletable(session, run_id, user))
    database.free_space()
