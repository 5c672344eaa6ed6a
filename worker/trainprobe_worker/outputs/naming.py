"""Chooses the names under which a workspace's files are listed with their run."""

import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import quote

from trainprobe.workspace.changes import PathEntries
from trainprobe.workspace.workspace import Workspace
from trainprobe_common import limits
from trainprobe_common.stored_files import INTERNAL, SMALL_BYTES, check_name

# The last tenth of a run's allowance of files is left for `run.save`.
_MAX_NAMES = limits.FILES_PER_RUN * 9 // 10


def default_name(workspace: Workspace, key: str) -> str:
    """Return a file's path in the output folder or the project, with `_parent` for `..`."""
    area, _, path = key.partition("/")
    if area == "tree":
        is_in_project = workspace.cwd.is_relative_to(workspace.project)
        path = os.path.relpath(f"/{path}", workspace.project if is_in_project else workspace.cwd)
        path = re.sub(r"(?<![^/])\.\.(?=/)", "_parent", path)
    try:
        return check_name(f"_{path}" if path.startswith(INTERNAL) else path)
    except ValueError:
        escaped = quote(os.fsencode(path), safe="/ ")
        digest = hashlib.sha256(escaped.encode()).hexdigest()[:12]
        is_long = len(escaped) > limits.FILE_NAME_CHARACTERS
        return f"{digest}-{posixpath.basename(escaped)[-200:]}" if is_long else escaped


def choose_names(
    workspace: Workspace, entries: PathEntries, earlier: Mapping[str, str], reserved: set[str]
) -> tuple[dict[str, str], list[str]]:
    """Return each file's stored name, and the names that are packs. Files keep `earlier` names."""
    files = sorted(key for key, entry in entries.items() if entry.kind == "file")
    names = {key: earlier[key] for key in files if key in earlier}
    taken = {*names.values(), *reserved}
    for key in files:  # the output folder sorts first, and so gets the plain name
        if key not in names:
            name = default_name(workspace, key)
            while name in taken:
                name = f"{'output' if key.startswith('output/') else 'project'}/{name}"
            names[key] = name
            taken.add(name)
    # Pack no more than needed: first small files by folder, then by top folder, and then all files.
    for depth, max_size in ((None, SMALL_BYTES), (1, SMALL_BYTES), (0, float("inf"))):
        groups, packs = defaultdict[str, list[str]](list), list[str]()
        for key in (key for key in files if entries[key].size <= max_size):
            groups[_pack_for(names[key], depth)].append(key)
        packed, count = dict(names), len(names)
        for pack in sorted(groups.keys() - taken, key=lambda pack: (-len(groups[pack]), pack)):
            if count > _MAX_NAMES and len(groups[pack]) > 1:
                packed |= dict.fromkeys(groups[pack], pack)
                packs.append(pack)
                count -= len(groups[pack]) - 1
        if count <= _MAX_NAMES:
            break
    return packed, packs


def _pack_for(name: str, depth: int | None) -> str:
    """Return the pack for a file: one for each suffix, at most `depth` folders deep.

    >>> _pack_for("a/b/1.json", None), _pack_for("a/b/1.json", 1), _pack_for("a/b/1.7", 0)
    ('a/b/json-files.tar', 'a/json-files.tar', 'other-files.tar')
    """
    *folders, last = name.split("/")
    suffix = posixpath.splitext(last)[1][1:]
    kind = suffix if re.fullmatch(r"[A-Za-z]\w{0,11}", suffix) else "other"
    return "/".join([*folders[:depth], f"{kind}-files.tar"])
