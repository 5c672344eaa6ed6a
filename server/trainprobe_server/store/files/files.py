"""A run's files. Each is a name and a list of pieces, and exists only once they all do."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from trainprobe.errors import suggest
from trainprobe_common import limits
from trainprobe_common.stored_files import INTERNAL, FileChanges, NewFile, image_type
from trainprobe_server.errors import Conflict, Invalid, NotFound, TooLarge
from trainprobe_server.store.files import pieces
from trainprobe_server.store.models import File, Piece, Run
from trainprobe_server.store.runs import runs
from trainprobe_server.store.series.ingest import first_step


def of_run(
    session: Session, run_id: str, *, internal: bool = False, logged: bool = True
) -> Sequence[File]:
    """Return the run's files by name, with an image's versions from oldest to newest."""
    query = select(File).where(File.run_id == run_id)
    found = session.scalars(query if logged else query.where(File.key.is_(None)))
    shown = (file for file in found if internal or not file.path.startswith(INTERNAL))
    return sorted(shown, key=lambda file: (file.path, file.id))


def logged(session: Session, run_id: str) -> Sequence[Any]:
    """Return the key, id, path, step and caption of each logged file."""
    query = select(File.key, File.id, File.path, File.step, File.caption).filter_by(run_id=run_id)
    return session.execute(query.where(File.key.is_not(None)).order_by(File.step, File.id)).all()


def find(session: Session, run_id: str, path: str, version: int | None = None) -> File:
    same = select(File).filter_by(run_id=runs.get(session, run_id).id, path=path)
    same = same.order_by(File.id.desc()) if version is None else same.filter_by(id=version)
    if path.isprintable() and (file := session.scalar(same.limit(1))):
        return file
    stored = of_run(session, run_id)
    hint = suggest(path, {file.path for file in stored}) if stored else "It has none."
    raise NotFound(f"Run {run_id} has no file {path[:200]!r}. {hint}")


def change(session: Session, run: Run, changes: FileChanges, *, at_once: bool = False) -> None:
    """Add and remove files. The caller has locked the run.

    Pieces that are no longer used are kept a while for downloads in progress, unless `at_once`.
    """
    is_logging = changes.add and all(new.key for new in changes.add)
    if is_logging and not (changes.remove or changes.abandon_others):
        if _add_logged(session, run, changes.add):
            return
        changes = FileChanges()  # they are added, and only the limits remain to be enforced
    uploaded, stored = (
        pieces.of_run(session, run.id, lock=True),
        of_run(session, run.id, internal=True),
    )
    versions = defaultdict[str, list[File]](list)
    for file in stored:
        versions[file.path].append(file)
    for path in changes.remove:
        versions.pop(path, None)
    for new in changes.add:
        file = _new_file(session, run, new, uploaded)
        earlier = versions[new.path] if new.key or image_type(new.path) else []
        is_repeat = earlier and (earlier[-1].step, earlier[-1].pieces) == (file.step, file.pieces)
        versions[new.path] = earlier if is_repeat else [*earlier, file]
    keyed = sum(each[-1].key is not None for each in versions.values())
    if max(keyed, len(versions) - keyed) > limits.FILES_PER_RUN:
        raise TooLarge(f"A run may keep {limits.FILES_PER_RUN:,} files. Pack small ones together.")
    _thin_old_images(list(versions.values()))
    kept = [file for each in versions.values() for file in each]
    session.add_all(kept)
    for file in set(stored).difference(kept):
        session.delete(file)
    needed = {digest for file in kept for digest in file.pieces}
    pieces.note_use(uploaded.values(), needed, at_once=at_once, abandon=changes.abandon_others)


def _add_logged(session: Session, run: Run, add: list[NewFile]) -> bool:
    """Add logged media, and return whether the run is still within its limits.

    Media arrive many times a minute, so this avoids loading the run's other files.
    """
    needed = {digest for new in add for digest in new.pieces}
    uploaded = pieces.of_run(session, run.id, Piece.digest.in_(needed), lock=True)
    files = [_new_file(session, run, new, uploaded) for new in add]
    of_this_run = select(File.path, File.step, File.pieces).filter_by(run_id=run.id)
    at_same_steps = of_this_run.where(File.step.in_({file.step for file in files}))
    existing = {(path, step, *digests) for path, step, digests in session.execute(at_same_steps)}
    session.add_all(file for file in files if (file.path, file.step, *file.pieces) not in existing)
    pieces.note_use(uploaded.values(), needed)
    counts = select(func.count(), func.count(File.path.distinct())).where(File.run_id == run.id)
    records, paths = session.execute(counts).one()
    return paths <= limits.FILES_PER_RUN and records - paths <= limits.OLD_IMAGES_PER_RUN


def _thin_old_images(versions: list[list[File]]) -> None:
    """While over the limit, drop every second version of the images that have the most."""
    while (excess := sum(map(len, versions)) - len(versions) - limits.OLD_IMAGES_PER_RUN) > 0:
        for history in sorted(versions, key=len, reverse=True):
            if excess > 0:
                excess -= len(history) // 2
                history[:] = history[::-2][::-1]


def add(session: Session, run: Run, new: NewFile) -> None:
    """Add one file. This is faster than `change` for a small file with a new name."""
    count = select(func.count()).where(File.run_id == run.id)
    is_replacing = session.scalar(count.where(File.path == new.path))
    if is_replacing or len(new.pieces) > 1 or (session.scalar(count) or 0) >= limits.FILES_PER_RUN:
        return change(session, run, FileChanges(add=[new]))
    uploaded = pieces.of_run(session, run.id, Piece.digest.in_(new.pieces), lock=True)
    session.add(_new_file(session, run, new, uploaded))
    return pieces.note_use(uploaded.values(), set(new.pieces))


def _checked_size(new: NewFile, uploaded: dict[str, Piece]) -> int:
    if not uploaded.keys() >= set(new.pieces):
        raise Conflict(f"Some pieces of {new.path} are not here. Put them first.")
    sizes = [uploaded[digest].size for digest in new.pieces]
    if set(sizes[:-1]) - {limits.PIECE_BYTES}:
        raise Invalid("pieces", f"Each but the last must have {limits.PIECE_BYTES:,} bytes")
    return sum(sizes)


def _new_file(session: Session, run: Run, new: NewFile, uploaded: dict[str, Piece]) -> File:
    file = File(
        run_id=run.id, size=_checked_size(new, uploaded), **new.model_dump(exclude={"relative"})
    )
    if new.step is not None and new.relative:
        file.step = new.step + first_step(session, run, run.attempt)
    return file
