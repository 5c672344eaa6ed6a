"""Maps a run's stored files back to its workspace. It is committed together with those files."""

import gzip
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from trainprobe.workspace.changes import PathEntries, PathEntry
from trainprobe_client.files.downloading import fetch
from trainprobe_client.transport import Transport
from trainprobe_common.stored_files import INTERNAL, StoredFile

NAME = f"{INTERNAL}manifest.json.gz"


@dataclass
class Manifest:
    entries: PathEntries = field(default_factory=dict)
    #: For each file's key, the stored file that holds it.
    names: dict[str, str] = field(default_factory=dict)
    #: The stored files that are packs: tar archives of many small files.
    packs: list[str] = field(default_factory=list)
    #: What `run.save` stored. It stays when the job deletes its own copy.
    saved: list[str] = field(default_factory=list)
    #: The command exited with 0, so it must not run again, even if the server never received that.
    has_succeeded: bool = False

    def encode(self) -> bytes:
        return gzip.compress(json.dumps(vars(self)).encode(), 1, mtime=0)

    @classmethod
    def download(cls, server: Transport, run_id: str, stored: dict[str, StoredFile]) -> Self:
        if NAME not in stored:
            return cls()
        with tempfile.TemporaryDirectory() as folder:
            fetch(server, run_id, [(stored[NAME], file := Path(folder, "manifest"))])
            fields = json.loads(gzip.decompress(file.read_bytes()))
        return cls(**fields | {"entries": {k: PathEntry(*e) for k, e in fields["entries"].items()}})
