"""What a run's stored files were in its workspace. It is stored with them, in the same change."""

import gzip
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from trainprobe.workspace.changes import Entries, Entry
from trainprobe_client.files.downloading import fetch
from trainprobe_client.transport import Transport
from trainprobe_common.stored_files import INTERNAL, StoredFile

NAME = f"{INTERNAL}manifest.json.gz"


@dataclass
class Manifest:
    entries: Entries = field(default_factory=dict)
    #: For each file's key, the stored file that holds it.
    names: dict[str, str] = field(default_factory=dict)
    #: Those stored files that are tar archives of many.
    packs: list[str] = field(default_factory=list)
    #: What `run.save` stored. It stays when the job deletes its own copy.
    saved: list[str] = field(default_factory=list)
    #: The command ended with 0, so it must not run again, even if that news was lost.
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
        return cls(**fields | {"entries": {k: Entry(*e) for k, e in fields["entries"].items()}})
