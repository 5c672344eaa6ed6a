"""A run's files: names for lists of pieces. A file exists only once all its pieces do."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe.errors import suggest
from trainprobe_common import limits
from trainprobe_common.stored_files import INTERNAL, FileChanges, NewFile, image_type
from trainprobe_server.errors import Conflict, Invalid, NotFound, TooLarge
from trainprobe_server.store.files import pieces
from trainprobe_server.store.models import Attempt, File, Piece, Run
from trainprobe_server.store.runs import runs


def of_run(session: Session, run_id: str, *, internal: bool = False) -> Sequence[File]:
    """By name, and an image's versions from the oldest."""
    found = session.scalars(select(File).where(File.run_id == run_id))
    shown = (file for file in found if internal or not file.path.startswith(INTERNAL))
    return sorted(shown, key=lambda file: (file.path, file.id))


def find(session: Session, run_id: str, path: str, version: int | None = None) -> File:
    same = select(File).filter_by(run_id=runs.get(session, run_id).id, path=path)
    for file in session.scalars(same.order_by(File.id.desc())) if path.isprintable() else ():
        if version in (None, file.id):
            return file
    stored = of_run(session, run_id)
    hint = suggest(path, {file.path for file in stored}) if stored else "It has none."
    raise NotFound(f"Run {run_id} has no file {path[:200]!r}. {hint}")


def change(session: Session, run: Run, changes: FileChanges, *, at_once: bool = False) -> None:
    """The caller holds the run's row. `at_once` keeps nothing for downloads under way."""
    held, stored = pieces.of_run(session, run.id, lock=True), of_run(session, run.id, internal=True)
    versions = defaultdict[str, list[File]](list)
    for file in stored:
        versions[file.path].append(file)
    for path in changes.remove:
        versions.pop(path, None)
    for new in changes.add:
        file = File(run_id=run.id, path=new.path, pieces=new.pieces, size=_size(new, held))
        file.step = _step(session, run, new)
        earlier = versions[new.path] if image_type(new.path) else []
        is_repeat = earlier and (earlier[-1].step, earlier[-1].pieces) == (file.step, file.pieces)
        versions[new.path] = earlier if is_repeat else [*earlier, file]
    if len(versions) > limits.FILES_PER_RUN:
        raise TooLarge(f"A run may keep {limits.FILES_PER_RUN:,} files. Pack small ones together.")
    _thin_old_images(list(versions.values()))
    kept = [file for each in versions.values() for file in each]
    session.add_all(kept)
    for file in set(stored).difference(kept):
        session.delete(file)
    needed = {digest for file in kept for digest in file.pieces}
    pieces.note_use(held.values(), needed, at_once=at_once, abandon=changes.abandon_others)


def _thin_old_images(versions: list[list[File]]) -> None:
    """Past the limit, the images that have the most versions lose every other one."""
    while (excess := sum(map(len, versions)) - len(versions) - limits.OLD_IMAGES_PER_RUN) > 0:
        for most in sorted(versions, key=len, reverse=True):
            if excess > 0:
                excess -= len(most) // 2
                most[:] = most[::-2][::-1]


def add(session: Session, run: Run, new: NewFile) -> None:
    """As `change`. A small file with a new name is added without reading the run's others."""
    count = select(func.count()).where(File.run_id == run.id)
    is_replacing = session.scalar(count.where(File.path == new.path))
    if is_replacing or len(new.pieces) > 1 or (session.scalar(count) or 0) >= limits.FILES_PER_RUN:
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
