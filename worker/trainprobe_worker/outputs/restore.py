"""Putting a run's stored files back into a new workspace, for its next attempt."""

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
    # Its owner may have deleted a stored file.
    names = {key: name for key, name in manifest.names.items() if name in listed}
    entries = {k: e for k, e in manifest.entries.items() if e.kind != "file" or k in names}
    store.changes.make_room(entries)
    packs = {name: folder / f"pack-{number}" for number, name in enumerate(manifest.packs)}
    places = [(listed[name], folder / key) for key, name in names.items() if name not in packs]
    places += [(listed[name], place) for name, place in packs.items() if name in listed]
    # What was never in the workspace, as from `run.save`, appears in the output folder.
    known = {*names.values(), *(naming.plain_name(store.workspace, key) for key in entries)}
    others = (name for name in listed.keys() - known if not name.startswith(INTERNAL))
    places += [(listed[name], store.workspace.output / name) for name in others]
    fetch(reader, run_id, places, on_progress)
    for name in packs.keys() & listed.keys():
        keys = sorted(key for key in names if names[key] == name)
        _unpack(packs[name], [folder / key for key in keys])
    store.changes.finish(entries)


def _unpack(pack: Path, places: list[Path]) -> None:
    """By their order, and never by the names in the archive."""
    with tarfile.open(pack) as archive:
        for member, place in zip(archive, places, strict=True):
            with place.open("wb") as file:
                if content := archive.extractfile(member):
                    shutil.copyfileobj(content, file)
    pack.unlink()
