"""Adding to a run's outbox: the folder from which the client, or a worker, sends its files."""

import contextlib
import hashlib
import json
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

ABOUT, CONTENT = "about.json", "content"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
NAME_CHARACTERS = 500
#: The fields of a `NewFile` but for its pieces, and the content or where it is.
Item = tuple[dict[str, Any], bytes | Path]


def check_name(name: str) -> str:
    """A file's name never leads out of the folder that it is written to, on any system."""
    is_inside = not {"", ".", ".."} & set(name.split("/")) and name[1:2] != ":"
    if not is_inside or "\\" in name or not name.isprintable():
        raise ValueError("it should be a relative path of printable characters, with no `..`")
    if len(name) > NAME_CHARACTERS:
        raise ValueError(f"it should have at most {NAME_CHARACTERS} characters")
    return name


def add_saved(
    outbox: Path, name: str, files: Mapping[str, Path], step: float | None, is_relative: bool
) -> None:
    """The `files` that are saved as `name`. They replace an unsent copy, unless it is an image."""
    label = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
    outdated = [] if name.lower().endswith(IMAGE_SUFFIXES) else [*outbox.glob(f"[0-9]*-{label}")]
    place = {"step": step, "relative": is_relative}
    add_entry(outbox, label, [(place | {"path": check_name(n)}, file) for n, file in files.items()])
    for entry in outdated:
        remove_entry(entry)


def add_entry(outbox: Path, label: str, items: Sequence[Item]) -> None:
    """An entry is a folder, named by its time and this label, that appears whole."""
    entry = outbox / f"{time.time_ns()}-{label}"
    draft = entry.with_name(f".{entry.name}")
    (draft / CONTENT).mkdir(parents=True)
    try:
        for number, (_, content) in enumerate(items):
            if isinstance(content, bytes):
                (draft / CONTENT / str(number)).write_bytes(content)
            else:
                shutil.copyfile(content, draft / CONTENT / str(number))
        files: list[object] = [about | {"pieces": []} for about, _ in items]
        (draft / ABOUT).write_text(json.dumps({"add": files}), "utf-8")
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_entry(entry: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(entry.rename(entry.with_name(f".{entry.name}")))
