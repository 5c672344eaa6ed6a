"""Restores a run's stored files into a new workspace, for its next attempt."""

import shutil
import tarfile
from pathlib import Path

from trainprobe_client.files.downloading import OnProgress, fetch
from trainprobe_client.transport import Transport
from trainprobe_common.stored_files import INTERNAL
from trainprobe_worker.outputs import naming
from trainprobe_worker.outputs.store import OutputStore


def restore(store: OutputStore, reader: Transport, run_id: str, on_progress: OnProgress) -> None:
    manifest, listed, folder = store.manifest, store.listed, store.workspace.folder
    # The run's owner may have deleted a stored file.
    names = {key: name for key, name in manifest.names.items() if name in listed}
    entries = {k: e for k, e in manifest.entries.items() if e.kind != "file" or k in names}
    store.changes.begin_restore(entries)
    packs = {name: folder / f"pack-{number}" for number, name in enumerate(manifest.packs)}
    downloads = [(listed[name], folder / key) for key, name in names.items() if name not in packs]
    downloads += [(listed[name], pack) for name, pack in packs.items() if name in listed]
    # What was never in the workspace, as from `run.save`, appears in the output folder.
    known = {*names.values(), *(naming.default_name(store.workspace, key) for key in entries)}
    others = (name for name in listed.keys() - known if not name.startswith(INTERNAL))
    downloads += [(listed[name], store.workspace.output / name) for name in others]
    fetch(reader, run_id, downloads, on_progress)
    for name in packs.keys() & listed.keys():
        keys = sorted(key for key in names if names[key] == name)
        _unpack(packs[name], [folder / key for key in keys])
    store.changes.finish_restore(entries)


def _unpack(pack: Path, paths: list[Path]) -> None:
    """Extract a pack's members by position. The names in the archive are not trusted."""
    with tarfile.open(pack) as archive:
        for member, path in zip(archive, paths, strict=True):
            with path.open("wb") as file:
                if content := archive.extractfile(member):
                    shutil.copyfileobj(content, file)
    pack.unlink()
