"""Filling a workspace's mirror, for systems on which a job may not mount."""

import itertools
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainprobe.errors import ProbeError
from trainprobe.hook.sandbox import kernel
from trainprobe.hook.sandbox.mirror import Mirror
from trainprobe.hook.sandbox.plan import Plan
from trainprobe.words import size
from trainprobe.workloads.project import is_environment

# Within these, native code and child programs can change anything, and a job still starts at once.
_MOST_ENTRIES, _MOST_BYTES, _LARGEST_FOLDER = 3000, 200_000_000, 1000
# Without Landlock nothing guards a link, so everything is copied.
_MOST_UNGUARDED_ENTRIES, _MOST_UNGUARDED_BYTES = 500_000, 20_000_000_000


def fill(plan: Plan, folders: list[Path]) -> bool:
    """Mirror what the tree lacks of these real folders. Returns whether links to them remain."""
    mirror, is_guarded = Mirror(plan), kernel.has_landlock()
    room = _MOST_ENTRIES if is_guarded else _MOST_UNGUARDED_ENTRIES
    uploaded = [top for folder in folders for top, _, _ in os.walk(plan.tree + str(folder))]
    files, linked = list[str](), list[str]()
    for top in [path for each in uploaded for path in mirror.expand(mirror.real_name(each))]:
        inside = list(itertools.islice(_walk(plan, top), room + 1))
        if len(inside) > room:
            linked.append(top)
            continue
        room -= len(inside)
        files += (path for path, is_folder in inside if not is_folder)
        for folder in (path for path, is_folder in inside if is_folder):
            mirror.expand(folder)
    linked += _copy_smallest(mirror, files, _MOST_BYTES if is_guarded else _room_for_all(plan))
    if linked and not is_guarded:
        raise ProbeError(
            f"The job could change {linked[0]}: this system has neither user namespaces nor "
            f"Landlock to guard it, and no more than {size(_room_for_all(plan))} of ignored files "
            "are copied. Move large data out of the project, and name it by its absolute path."
        )
    return bool(linked)


def link_neighbours(plan: Plan, folder: Path) -> None:
    """So that `../data` is found. It lies outside the project, and stays real."""
    for parent in folder.parents:
        if _count(str(parent), _LARGEST_FOLDER) <= _LARGEST_FOLDER:
            Mirror(plan).expand(str(parent))


def _walk(plan: Plan, path: str) -> Iterator[tuple[str, bool]]:
    """It and what it holds, each with whether it is a folder. Links within the project stay."""
    with suppress(OSError):
        if plan.protects(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))):
            return
    if os.path.isfile(path):
        yield path, False
    elif os.path.isdir(path) and plan.protects(path) and not _is_shared(Path(path)):
        yield path, True
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                yield from _walk(plan, entry.path)


def _is_shared(folder: Path) -> bool:
    """Large, and not what a job works on: an environment, or git's history."""
    return folder.parts[-2:] == (".git", "objects") or is_environment(folder)


def _count(folder: str, most: int) -> int:
    """Its entries, counted no further than one past `most`."""
    try:
        with os.scandir(folder) as entries:
            return sum(1 for _ in itertools.islice(entries, most + 1))
    except OSError:
        return 0


def _copy_smallest(mirror: Mirror, files: list[str], room: int) -> list[str]:
    """Returns those that did not fit."""
    sizes = {path: os.path.getsize(path) for path in files if os.access(path, os.R_OK)}
    waiting = deque(sorted(sizes, key=sizes.__getitem__))
    while waiting and (room := room - sizes[waiting[0]]) >= 0:
        mirror.copy(waiting.popleft())
    return list(waiting)


def _room_for_all(plan: Plan) -> int:
    return min(_MOST_UNGUARDED_BYTES, shutil.disk_usage(plan.tree).free // 2)
