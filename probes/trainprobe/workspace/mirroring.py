"""Fills a workspace's mirror, on systems where a job may not mount."""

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
from trainprobe.hook.sandbox.plan import SandboxPlan
from trainprobe.words import size
from trainprobe.workloads.project import is_environment

#: With `copy`, a mirror is used even where overlays could be mounted. With `unguarded`, a probe
#: runs even where the kernel cannot protect the real files.
ISOLATION, UNGUARDED = "TRAINPROBE_ISOLATION", "unguarded"
# This much is copied ahead, so that native code and child programs can change it. More would delay
# the job's start.
_MAX_ENTRIES, _MAX_BYTES, _MAX_SIBLINGS = 3000, 200_000_000, 1000
# Without Landlock nothing stops a write through a link, so everything is copied.
_MAX_UNGUARDED_ENTRIES, _MAX_UNGUARDED_BYTES = 500_000, 20_000_000_000
# Entries and bytes. They are lower because a probe starts its command several times.
_PROBE_LIMITS = 1000, 10_000_000
_FOLDER_VARIABLES = (
    "HOME",
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TORCH_HOME",
)


def fill(plan: SandboxPlan, folders: list[Path]) -> bool:
    """Mirror what the tree lacks of these real folders, and return whether links to them remain."""
    mirror, is_guarded = Mirror(plan), kernel.has_landlock()
    uploaded = [top for folder in folders for top, _, _ in os.walk(plan.tree + str(folder))]
    tops = [path for each in uploaded for path in mirror.expand(mirror.real_name(each))]
    if is_guarded:
        linked = _copy(plan, tops, _MAX_ENTRIES, _MAX_BYTES)
    else:
        linked = _copy(plan, tops, _MAX_UNGUARDED_ENTRIES, _max_unguarded_bytes(plan))
    if linked and not is_guarded:
        raise ProbeError(
            f"The job could change {linked[0]}: this system has neither user namespaces nor "
            f"Landlock to guard it, and no more than {size(_max_unguarded_bytes(plan))} of "
            "ignored files are copied. Move large data out of the project, and name it by its "
            "absolute path."
        )
    return bool(linked)


def link_siblings(plan: SandboxPlan, folder: Path) -> None:
    """Link to what lies around the project, so that a path such as `../data` is found."""
    for parent in folder.parents:
        if _count_entries(str(parent), _MAX_SIBLINGS) <= _MAX_SIBLINGS:
            Mirror(plan).expand(str(parent))


def mirror_disk(plan: SandboxPlan, project: Path) -> SandboxPlan:
    """Mirror the whole disk for a probe, with the likely output folders writable by any program."""
    mirror, is_guarded = Mirror(plan), kernel.can_refuse_writes()
    if not (is_guarded or os.environ.get(ISOLATION) == UNGUARDED):
        raise ProbeError(
            "This system allows neither user namespaces nor Landlock (Linux 6.2), so a probe's "
            "native code could overwrite a real file that it names by an absolute path, such as a "
            f"checkpoint. Allow one of them, or set {ISOLATION}={UNGUARDED} if your files are "
            "read-only or your script writes by relative paths."
        )
    mirror.expand("/")
    for folder in (plan.cwd, project, tempfile.gettempdir(), Path.home() / ".cache"):
        mirror.locate(str(folder), Use.EDIT)
    tops = [str(path) for folder in {Path(plan.cwd), project} for path in folder.iterdir()]
    for link in filter(os.path.islink, tops):
        mirror.locate(link, Use.EDIT if os.path.isdir(link) else Use.READ)
    _copy(plan, tops, *(_PROBE_LIMITS if is_guarded else (_MAX_UNGUARDED_ENTRIES, _MAX_BYTES)))
    return plan._replace(cwd=plan.tree + plan.cwd, locked=is_guarded)


def variables(plan: SandboxPlan) -> dict[str, str]:
    """Return the variables that point native code and other programs into the disk's mirror."""
    temporary = plan.tree + os.path.realpath(tempfile.gettempdir())
    moved = {
        name: plan.tree + os.environ[name] for name in _FOLDER_VARIABLES if os.environ.get(name)
    }
    # A socket's path may have only about 100 characters.
    moved["TMPDIR"] = temporary if len(temporary) < 64 else plan.shared
    return moved | {"UV_NO_SYNC": "1", "UV_NO_CACHE": "1", "HF_XET_CACHE": plan.shared}


def relocate(word: str, plan: SandboxPlan, tops: set[Path]) -> str:
    """Point a command's argument into the mirror, if it names the project or a folder."""
    flag, equals, path = word.rpartition("=")
    is_path = re.fullmatch(r"(/[\w.+@-]+)+/?", path) and os.path.isdir("/" + path.split("/")[1])
    if is_path and plan.protects(path) and not os.path.isfile(path):
        Mirror(plan).locate(os.path.normpath(path), Use.NAME)
        return flag + equals + plan.tree + path
    inside = "|".join(re.escape(str(top)) for top in tops - {Path("/")}) or "(?!)"
    # An environment's programs stay as they are.
    return re.sub(rf"(?<![\w./-])(?=({inside})(?![\w.-])(?!\S*/bin/))", plan.tree, word)


def _copy(plan: SandboxPlan, tops: list[str], max_entries: int, max_bytes: int) -> list[str]:
    """Copy as much of `tops` as the limits allow, and return the paths that remain links."""
    mirror, files, linked = Mirror(plan), list[str](), list[str]()
    for top in tops:
        inside = list(itertools.islice(_walk(plan, top), max_entries + 1))
        if len(inside) > max_entries:
            linked.append(top)
            continue
        max_entries -= len(inside)
        files += (path for path, is_folder in inside if not is_folder)
        for folder in (path for path, is_folder in inside if is_folder):
            mirror.expand(folder)
    return linked + _copy_smallest(mirror, files, max_bytes)


def _walk(plan: SandboxPlan, path: str) -> Iterator[tuple[str, bool]]:
    """Yield `(path, is_folder)` for `path` and all below it, except links within the project."""
    with suppress(OSError):
        if plan.protects(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))):
            return
    if os.path.isfile(path):
        yield path, False
    elif os.path.isdir(path) and plan.protects(path) and not _is_never_copied(Path(path)):
        yield path, True
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                yield from _walk(plan, entry.path)


def _is_never_copied(folder: Path) -> bool:
    """Return whether this is an environment or git's history: large, and seldom written."""
    return folder.parts[-2:] == (".git", "objects") or is_environment(folder)


def _count_entries(folder: str, limit: int) -> int:
    """Count a folder's entries, stopping at `limit + 1`."""
    try:
        with os.scandir(folder) as entries:
            return sum(1 for _ in itertools.islice(entries, limit + 1))
    except OSError:
        return 0


def _copy_smallest(mirror: Mirror, files: list[str], max_bytes: int) -> list[str]:
    """Copy files, smallest first, and return those that did not fit in `max_bytes`."""
    sizes = {path: os.path.getsize(path) for path in files if os.access(path, os.R_OK)}
    waiting = deque(sorted(sizes, key=sizes.__getitem__))
    while waiting and (max_bytes := max_bytes - sizes[waiting[0]]) >= 0:
        mirror.copy(waiting.popleft())
    return list(waiting)


def _max_unguarded_bytes(plan: SandboxPlan) -> int:
    return min(_MAX_UNGUARDED_BYTES, shutil.disk_usage(plan.tree).free // 2)
