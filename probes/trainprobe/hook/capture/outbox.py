"""Add files to a run's outbox: the folder from which the client or a worker uploads them."""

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
#: The fields of a `NewFile` except for its pieces, and the file's content or path.
Item = tuple[dict[str, Any], bytes | Path]


def check_name(name: str) -> str:
    """Return the name, or raise `ValueError` if it could escape its folder on any system."""
    is_inside = not {"", ".", ".."} & set(name.split("/")) and name[1:2] != ":"
    if not is_inside or "\\" in name or not name.isprintable():
        raise ValueError("it should be a relative path of printable characters, with no `..`")
    if len(name) > NAME_CHARACTERS:
        raise ValueError(f"it should have at most {NAME_CHARACTERS} characters")
    return name


def saved_name(path: Path, fallback: str) -> str:
    """Name a saved file by its path from the working folder, or `fallback` if it is outside.

    A launched run stores its outputs under the same names, so no file is stored twice.
    """
    path, cwd = path.resolve(), Path.cwd().resolve()
    is_inside = path != cwd and path.is_relative_to(cwd)
    return path.relative_to(cwd).as_posix() if is_inside else fallback


def add_saved(
    outbox: Path, name: str, files: Mapping[str, Path], step: float | None, is_relative: bool
) -> None:
    """Add the files that are saved as `name`. They replace an unsent copy, except of an image."""
    label = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
    outdated = [] if name.lower().endswith(IMAGE_SUFFIXES) else [*outbox.glob(f"[0-9]*-{label}")]
    fields = {"step": step, "relative": is_relative}
    add_entry(
        outbox, label, [(fields | {"path": check_name(n)}, file) for n, file in files.items()]
    )
    for entry in outdated:
        remove_entry(entry)


def add_entry(outbox: Path, label: str, items: Sequence[Item]) -> None:
    """Add an entry atomically. It is a folder that is named by the time and `label`."""
    entry = outbox / f"{time.time_ns()}-{label}"
    draft = entry.with_name(f".{entry.name}")
    (draft / CONTENT).mkdir(parents=True)
    try:
        for number, (_, content) in enumerate(items):
            if isinstance(content, bytes):
                (draft / CONTENT / str(number)).write_bytes(content)
            else:
                shutil.copyfile(content, draft / CONTENT / str(number))
        files: list[object] = [description | {"pieces": []} for description, _ in items]
        (draft / ABOUT).write_text(json.dumps({"add": files}), "utf-8")
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def remove_entry(entry: Path) -> None:
    """Hide the entry before deleting it, so that no reader sees only a part of it."""
    with contextlib.suppress(OSError):
        shutil.rmtree(entry.rename(entry.with_name(f".{entry.name}")))
