"""The names under which a workspace's files are listed with their run."""

import hashlib
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import quote

from trainprobe.workspace.changes import Entries
from trainprobe.workspace.workspace import Workspace
from trainprobe_common import limits
from trainprobe_common.stored_files import INTERNAL, SMALL_BYTES, check_name

# The rest of a run's files are for `run.save`.
_MOST_NAMES = limits.FILES_PER_RUN * 9 // 10


def plain_name(workspace: Workspace, key: str) -> str:
    """Its path in the output folder or in the project. `_parent` stands for `..`."""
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
    workspace: Workspace, entries: Entries, earlier: Mapping[str, str], reserved: set[str]
) -> tuple[dict[str, str], list[str]]:
    """Each file's stored name, and which names are packs. A file keeps its `earlier` name."""
    files = sorted(key for key, entry in entries.items() if entry.kind == "file")
    names = {key: earlier[key] for key in files if key in earlier}
    taken = {*names.values(), *reserved}
    for key in files:  # the output folder sorts first, and so gets the plain name
        if key not in names:
            name = plain_name(workspace, key)
            while name in taken:
                name = f"{'output' if key.startswith('output/') else 'project'}/{name}"
            names[key] = name
            taken.add(name)
    # Packs are made only as far as needed: of a folder's small files, of a tree's, of any.
    for depth, largest in ((None, SMALL_BYTES), (1, SMALL_BYTES), (0, float("inf"))):
        groups, packs = defaultdict[str, list[str]](list), list[str]()
        for key in (key for key in files if entries[key].size <= largest):
            groups[_pack_for(names[key], depth)].append(key)
        packed, count = dict(names), len(names)
        for pack in sorted(groups.keys() - taken, key=lambda pack: (-len(groups[pack]), pack)):
            if count > _MOST_NAMES and len(groups[pack]) > 1:
                packed |= dict.fromkeys(groups[pack], pack)
                packs.append(pack)
                count -= len(groups[pack]) - 1
        if count <= _MOST_NAMES:
            break
    return packed, packs


def _pack_for(name: str, depth: int | None) -> str:
    """
    >>> _pack_for("a/b/1.json", None), _pack_for("a/b/1.json", 1), _pack_for("a/b/1.7", 0)
    ('a/b/json-files.tar', 'a/json-files.tar', 'other-files.tar')
    """
    *folders, last = name.split("/")
    suffix = posixpath.splitext(last)[1][1:]
    kind = suffix if re.fullmatch(r"[A-Za-z]\w{0,11}", suffix) else "other"
    return "/".join([*folders[:depth], f"{kind}-files.tar"])
