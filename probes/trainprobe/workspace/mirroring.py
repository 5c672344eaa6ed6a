"""Filling a workspace's mirror, for systems on which a job may not mount."""

import itertools
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trainprobe.errors import ProbeError
from trainprobe.hook.sandbox import kernel
from trainprobe.hook.sandbox.mirror import Mirror, Use
from trainprobe.hook.sandbox.plan import Plan
from trainprobe.words import size
from trainprobe.workloads.project import is_environment

# Within these, native code and child programs can change anything, and a job still starts at once.
_MOST_ENTRIES, _MOST_BYTES, _LARGEST_FOLDER = 3000, 200_000_000, 1000
# Without Landlock nothing guards a link, so everything is copied.
_MOST_UNGUARDED_ENTRIES, _MOST_UNGUARDED_BYTES = 500_000, 20_000_000_000
# A probe starts its command several times.
_PROBE_ROOM = 1000, 10_000_000
_FOLDERS = ("HOME", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")


def fill(plan: Plan, folders: list[Path]) -> bool:
    """Mirror what the tree lacks of these real folders. Returns whether links to them remain."""
    mirror, is_guarded = Mirror(plan), kernel.has_landlock()
    uploaded = [top for folder in folders for top, _, _ in os.walk(plan.tree + str(folder))]
    tops = [path for each in uploaded for path in mirror.expand(mirror.real_name(each))]
    if is_guarded:
        linked = _copy(plan, tops, _MOST_ENTRIES, _MOST_BYTES)
    else:
        linked = _copy(plan, tops, _MOST_UNGUARDED_ENTRIES, _room_for_all(plan))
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


def mirror_disk(plan: Plan, project: Path) -> Plan:
    """For a probe: a mirror of the whole disk, with the likely places ready for any program."""
    mirror, is_guarded = Mirror(plan), kernel.has_landlock()
    mirror.expand("/")
    for folder in (plan.cwd, project, tempfile.gettempdir(), Path.home() / ".cache"):
        mirror.locate(str(folder), Use.EDIT)
    tops = [str(path) for folder in {Path(plan.cwd), project} for path in folder.iterdir()]
    for link in filter(os.path.islink, tops):
        mirror.locate(link, Use.EDIT if os.path.isdir(link) else Use.READ)
    _copy(plan, tops, *(_PROBE_ROOM if is_guarded else (_MOST_UNGUARDED_ENTRIES, _MOST_BYTES)))
    return plan._replace(cwd=plan.tree + plan.cwd, locked=is_guarded)


def variables(plan: Plan) -> dict[str, str]:
    """What leads native code and other programs into a mirror of the whole disk."""
    temporary = plan.tree + os.path.realpath(tempfile.gettempdir())
    moved = {name: plan.tree + os.environ[name] for name in _FOLDERS if os.environ.get(name)}
    # A socket's path may have only about 100 letters.
    moved["TMPDIR"] = temporary if len(temporary) < 64 else plan.shared
    return moved | {"UV_NO_SYNC": "1", "UV_NO_CACHE": "1", "HF_XET_CACHE": plan.shared}


def relocate(word: str, plan: Plan, tops: set[Path]) -> str:
    """A command's word, leading into that mirror if it names the project or another folder."""
    flag, equals, path = word.rpartition("=")
    is_path = re.fullmatch(r"(/[\w.+@-]+)+/?", path) and os.path.isdir("/" + path.split("/")[1])
    if is_path and plan.protects(path) and not os.path.isfile(path):
        Mirror(plan).locate(os.path.normpath(path), Use.NAME)
        return flag + equals + plan.tree + path
    inside = "|".join(re.escape(str(top)) for top in tops - {Path("/")}) or "(?!)"
    # An environment's programs stay as they are.
    return re.sub(rf"(?<![\w./-])(?=({inside})(?![\w.-])(?!\S*/bin/))", plan.tree, word)


def _copy(plan: Plan, tops: list[str], most_entries: int, most_bytes: int) -> list[str]:
    """Returns what stays a link."""
    mirror, files, linked = Mirror(plan), list[str](), list[str]()
    for top in tops:
        inside = list(itertools.islice(_walk(plan, top), most_entries + 1))
        if len(inside) > most_entries:
            linked.append(top)
            continue
        most_entries -= len(inside)
        files += (path for path, is_folder in inside if not is_folder)
        for folder in (path for path, is_folder in inside if is_folder):
            mirror.expand(folder)
    return linked + _copy_smallest(mirror, files, most_bytes)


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
