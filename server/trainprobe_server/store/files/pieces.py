"""The pieces of a run's files, from upload to deletion."""

import logging
import time
import uuid
from collections.abc import Callable, Iterable, Mapping

from sqlalchemy import ColumnElement, delete, func, insert, or_, select, update
from sqlalchemy.orm import Session

from trainprobe.words import size
from trainprobe_server.errors import TooLarge, Unavailable
from trainprobe_server.store.db.database import Database, Now
from trainprobe_server.store.files.file_store import FileStore
from trainprobe_server.store.models import Piece, Run

log = logging.getLogger(__name__)
# An upload can be resumed for a day. A replaced file stays a while, for downloads in progress.
_UNUSED_SECONDS, _REPLACED_SECONDS = 24 * 3600, 600
_AT_A_TIME = 500


def of_run(
    session: Session, run_id: str, *conditions: ColumnElement[bool], lock: bool = False
) -> dict[str, Piece]:
    """Return the run's fully stored pieces, by digest."""
    query = select(Piece).where(Piece.run_id == run_id, Piece.is_stored, *conditions)
    query = query.order_by(Piece.name)
    found = session.scalars(query.with_for_update() if lock else query)
    return {piece.digest: piece for piece in found}


def used_bytes(session: Session, owner_id: int) -> int:
    is_counted = or_(Piece.discard_at.is_(None), Piece.discard_at > Now() + _REPLACED_SECONDS)
    total = select(func.sum(Piece.size)).where(Piece.owner_id == owner_id, is_counted)
    return int(session.scalar(total) or 0)


def put(
    database: Database,
    store: FileStore,
    lock: Callable[[Session], Run],
    quota: int,
    contents: Mapping[str, bytes],
) -> None:
    """Store pieces, given by digest. Storage can be slow, so it is written between transactions."""
    with database.write() as session:
        names = _reserve(session, lock(session), contents, quota)
    for digest, content in contents.items():
        store.write(names[digest], content)
    with database.write() as session:
        _confirm(session, lock(session), names)


def _reserve(
    session: Session, run: Run, contents: Mapping[str, bytes], quota: int
) -> dict[str, str]:
    """Check the quota, record the pieces, and return their object names by digest.

    Each upload gets new names, so that it cannot race with the deletion of the same content.
    """
    if (used := used_bytes(session, run.owner_id)) + sum(map(len, contents.values())) > quota:
        raise TooLarge(
            f"{run.owner.name}'s files take {size(used)}, and the quota is {size(quota)}. Delete "
            "some runs or files, or ask an admin to raise TRAINPROBE_FILES_GB_PER_USER."
        )
    names = {digest: f"{run.id}-{uuid.uuid4().hex}" for digest in contents}
    add = insert(Piece).values(
        run_id=run.id, owner_id=run.owner_id, discard_at=Now() + _REPLACED_SECONDS
    )
    rows = [{"name": names[key], "digest": key, "size": len(contents[key])} for key in contents]
    session.connection().execute(add, rows)
    return names


def _confirm(session: Session, run: Run, names: Mapping[str, str]) -> None:
    """Mark the pieces as stored. If two uploads sent the same piece, the first is kept."""
    already_stored = of_run(session, run.id, Piece.digest.in_(names))
    new = Piece.name.in_([name for digest, name in names.items() if digest not in already_stored])
    unexpired = update(Piece).where(new, Piece.discard_at > Now())
    session.connection().execute(
        unexpired.values(is_stored=True, discard_at=Now() + _UNUSED_SECONDS)
    )


def note_use(
    pieces: Iterable[Piece], needed: set[str], *, at_once: bool = False, abandon: bool = False
) -> None:
    """Keep the `needed` pieces, and schedule the deletion of the others.

    `abandon` means that no upload will be resumed, so pieces that no file ever used go too.
    """
    for piece in pieces:
        if piece.digest in needed:
            piece.discard_at = None
        elif piece.discard_at is None:
            piece.discard_at = 0 if at_once else Now() + _REPLACED_SECONDS
        elif abandon and piece.discard_at > time.time() + 2 * _REPLACED_SECONDS:
            piece.discard_at = 0


def discard_due(database: Database, store: FileStore, run_id: str | None = None) -> None:
    """Delete the expired pieces of one run or of all runs, calling storage between transactions."""
    due = select(Piece.name).where(Piece.discard_at < Now(), Piece.held_until < Now())
    due = (due.where(Piece.run_id == run_id) if run_id else due).limit(_AT_A_TIME)
    while True:
        with database.write() as session:
            names = session.scalars(due.with_for_update(skip_locked=True)).all()
            if not names:
                return None
            session.execute(update(Piece).where(Piece.name.in_(names)).values(is_stored=False))
        try:
            for name in names:
                store.remove(name)
        except Unavailable as error:
            return log.warning("%s It will try again.", error)
        with database.write() as session:
            session.execute(delete(Piece).where(Piece.name.in_(names)))
