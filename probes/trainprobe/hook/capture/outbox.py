"""Adding to a run's outbox: the folder from which the client, or a worker, sends its files."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ABOUT, CONTENT = "about.json", "content"
#: The fields of a `NewFile` but for its pieces, and the content or where it is.
Item = tuple[dict[str, Any], bytes | Path]


def add_entry(outbox: Path, label: str, items: Sequence[Item]) -> Path:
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
        return draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
