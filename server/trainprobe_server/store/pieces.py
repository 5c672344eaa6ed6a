"""The pieces of a run's files, from their upload until nothing needs them."""

import hashlib
import logging
import uuid
from collections.abc import Callable, Iterable

from sqlalchemy import ColumnElement, delete, func, or_, select, update
from sqlalchemy.orm import Session

from trainprobe.words import size
from trainprobe_server.errors import TooLarge, Unavailable
from trainprobe_server.store.database import Database, Now
from trainprobe_server.store.file_store import FileStore
from trainprobe_server.store.models import Piece, Run

log = logging.getLogger(__name__)
# An upload may be resumed for a day. A replaced file stays a while, for downloads under way.
_UNUSED_SECONDS, _REPLACED_SECONDS = 24 * 3600, 600
_AT_A_TIME = 500


def of_run(
    session: Session, run_id: str, *conditions: ColumnElement[bool], lock: bool = False
) -> dict[str, Piece]:
    """Those that are whole, by their digests."""
    query = select(Piece).where(Piece.run_id == run_id, Piece.is_stored, *conditions)
    query = query.order_by(Piece.name)
    found = session.scalars(query.with_for_update() if lock else query)
    return {piece.digest: piece for piece in found}


def used_bytes(session: Session, owner_id: int) -> int:
    counts = or_(Piece.discard_at.is_(None), Piece.discard_at > Now() + _REPLACED_SECONDS)
    total = select(func.sum(Piece.size)).where(Piece.owner_id == owner_id, counts)
    return int(session.scalar(total) or 0)


def put(
    database: Database,
    store: FileStore,
    lock: Callable[[Session], Run],
    quota: int,
    content: bytes,
    digest: str | None = None,
) -> str:
    """Gives its digest. The storage may be slow, so no transaction waits for it."""
    digest = digest or hashlib.sha256(content).hexdigest()
    with database.write() as session:
        name = _reserve(session, lock(session), digest, len(content), quota)
    store.write(name, content)
    with database.write() as session:
        _confirm(session, lock(session), name, digest)
    return digest


def _reserve(session: Session, run: Run, digest: str, length: int, quota: int) -> str:
    """The name to store it under. Each upload has its own, so none races with a deletion."""
    if (used := used_bytes(session, run.owner_id)) + length > quota:
        raise TooLarge(
            f"{run.owner.name}'s files take {size(used)}, and the quota is {size(quota)}. Delete "
            "some runs or files, or ask an admin to raise TRAINPROBE_FILES_GB_PER_USER."
        )
    piece = Piece(name=f"{run.id}-{uuid.uuid4().hex}", run_id=run.id, owner_id=run.owner_id)
    piece.digest, piece.size, piece.discard_at = digest, length, Now() + _REPLACED_SECONDS
    session.add(piece)
    return piece.name


def _confirm(session: Session, run: Run, name: str, digest: str) -> None:
    """If two uploads brought the same piece, the first stays."""
    twin = select(Piece.name).where(Piece.run_id == run.id, Piece.digest == digest, Piece.is_stored)
    if session.scalar(twin) is None:
        unexpired = update(Piece).where(Piece.name == name, Piece.discard_at > Now())
        session.execute(unexpired.values(is_stored=True, discard_at=Now() + _UNUSED_SECONDS))


def note_use(held: Iterable[Piece], needed: set[str], *, at_once: bool = False) -> None:
    for piece in held:
        if piece.digest in needed:
            piece.discard_at = None
        elif piece.discard_at is None:
            piece.discard_at = 0 if at_once else Now() + _REPLACED_SECONDS


def discard_due(database: Database, store: FileStore, run_id: str | None = None) -> None:
    """Of one run, or of all. The storage may be slow, so no transaction waits for it."""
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
