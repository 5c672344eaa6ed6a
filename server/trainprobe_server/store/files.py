"""A run's files: names for lists of pieces. A file exists only once all its pieces do."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe.errors import suggest
from trainprobe_common import limits
from trainprobe_common.stored_files import FileChanges, NewFile, image_type
from trainprobe_server.errors import Conflict, Invalid, NotFound, TooLarge
from trainprobe_server.store import pieces, runs
from trainprobe_server.store.models import Attempt, File, Piece, Run


def of_run(session: Session, run_id: str) -> Sequence[File]:
    """By name, and an image's versions from the oldest."""
    found = session.scalars(select(File).where(File.run_id == run_id))
    return sorted(found, key=lambda file: (file.path, file.id))


def find(session: Session, run_id: str, path: str, version: int | None = None) -> File:
    stored = of_run(session, runs.get(session, run_id).id)
    for file in reversed(stored):
        if file.path == path and version in (None, file.id):
            return file
    hint = suggest(path, {file.path for file in stored}) if stored else "It has none."
    raise NotFound(f"Run {run_id} has no file {path[:200]!r}. {hint}")


def change(session: Session, run: Run, changes: FileChanges, *, at_once: bool = False) -> None:
    """The caller holds the run's row. `at_once` keeps nothing for downloads under way."""
    held = pieces.of_run(session, run.id, lock=True)
    versions = defaultdict[str, list[File]](list)
    for file in of_run(session, run.id):
        versions[file.path].append(file)
    dropped = [file for path in changes.remove for file in versions.pop(path, ())]
    for new in {each.path: each for each in changes.add}.values():
        file = File(run_id=run.id, path=new.path, pieces=new.pieces, size=_size(new, held))
        file.step = _step(session, run, new)
        kept = [old for old in versions[new.path] if image_type(new.path) and old.step != file.step]
        dropped += [old for old in versions[new.path] if old not in kept]
        versions[new.path] = [*kept, file]
        session.add(file)
    if sum(map(len, versions.values())) > limits.FILES_PER_RUN:
        raise TooLarge(f"A run may keep {limits.FILES_PER_RUN:,} files. Pack small ones together.")
    for file in dropped:
        session.delete(file)
    needed = {digest for each in versions.values() for file in each for digest in file.pieces}
    pieces.note_use(held.values(), needed, at_once=at_once)


def add(session: Session, run: Run, new: NewFile) -> None:
    """As `change`. A small file with a new name is added without reading the run's others."""
    count = select(func.count()).where(File.run_id == run.id)
    is_replacing = session.scalar(count.where(File.path == new.path))
    if is_replacing or len(new.pieces) > 1 or session.scalar(count) == limits.FILES_PER_RUN:
        return change(session, run, FileChanges(add=[new]))
    held = pieces.of_run(session, run.id, Piece.digest.in_(new.pieces), lock=True)
    session.add(File(run_id=run.id, path=new.path, pieces=new.pieces, size=_size(new, held)))
    return pieces.note_use(held.values(), set(new.pieces))


def _size(new: NewFile, held: dict[str, Piece]) -> int:
    if not held.keys() >= set(new.pieces):
        raise Conflict(f"Some pieces of {new.path} are not here. Put them first.")
    sizes = [held[digest].size for digest in new.pieces]
    if set(sizes[:-1]) - {limits.PIECE_BYTES}:
        raise Invalid("pieces", f"Each but the last must have {limits.PIECE_BYTES:,} bytes")
    return sum(sizes)


def _step(session: Session, run: Run, new: NewFile) -> float | None:
    if new.step is None or not new.relative:
        return new.step
    latest = session.get(Attempt, (run.id, run.attempt))
    return new.step + ((latest and latest.first_step) or 0)
