"""Brings the server's copy of a workspace up to date, in one atomic change."""

import io
import posixpath
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainprobe.workloads.project import holds_secrets
from trainprobe.workspace.changes import ChangeTracker, PathEntries
from trainprobe.workspace.workspace import Workspace
from trainprobe_client.files.downloading import latest_files
from trainprobe_client.files.uploading import Uploader
from trainprobe_client.transport import Transport
from trainprobe_common.stored_files import INTERNAL, FileChanges, NewFile
from trainprobe_worker.outputs import manifest, naming
from trainprobe_worker.outputs.manifest import Manifest

#: Files that were being written when their job ended are stored here, and so replace nothing.
UNFINISHED = f"{INTERNAL}unfinished/"
#: The training step at a time, and whether it is relative.
StepAt = Callable[[float], tuple[float | None, bool]]


class OutputStore:
    def __init__(self, workspace: Workspace, reader: Transport, run_id: str) -> None:
        self.workspace, self.changes = workspace, ChangeTracker(workspace)
        listed = latest_files(reader, run_id, pieces=True, internal=True)
        #: The run's stored files at the time this object was created.
        self.listed = {file.path: file for file in listed}
        self.manifest = Manifest.download(reader, run_id, self.listed)
        self._pieces = {name: file.pieces for name, file in self.listed.items()}
        self._saved = set(self.manifest.saved)
        #: Set once a child run has begun, so that its files do not replace those from `run.save`.
        self.protect_saved = False

    def read(self) -> PathEntries:
        """Return the workspace's changes, without credentials that a program cached there."""
        return {
            key: entry
            for key, entry in self.changes.read().items()
            if "/." not in key or not holds_secrets(naming.default_name(self.workspace, key))
        }

    def changed(self, entries: PathEntries) -> PathEntries:
        return {k: entry for k, entry in entries.items() if entry != self.manifest.entries.get(k)}

    def record_saved(self, names: Iterable[str]) -> None:
        self._saved.update(names)

    def commit(
        self,
        uploader: Uploader,
        entries: PathEntries,
        step_at: StepAt = lambda _: (None, False),
        *,
        copies: Mapping[str, Path] | None = None,
        versions: Sequence[tuple[str, float, Path]] = (),
        unfinished: Iterable[str] = (),
        has_succeeded: bool = False,
    ) -> None:
        """Make the server's copy equal `entries`.

        A changed file is read from `copies` if it is there. `versions` holds the key, time and copy
        of each earlier version of an image. The `unfinished` files are stored under `UNFINISHED`.
        """
        before, changed = self.manifest, self.changed(entries)
        reserved = self._saved if self.protect_saved else set()
        loose = {
            key: name
            for key, name in before.names.items()
            if name not in before.packs and not (name in reserved and key in changed)
        }
        names, packs = naming.choose_names(self.workspace, entries, loose, reserved)
        after = Manifest(entries, names, packs, sorted(self._saved), has_succeeded)
        members, earlier = _by_name(names), _by_name(before.names)

        def send(key: str) -> list[str]:
            if copies and key in copies:
                return uploader.send_own(copies[key])
            return uploader.send(self.workspace.folder / key)

        def new_file(name: str, pieces: list[str], at: float) -> NewFile:
            step, is_relative = step_at(at)
            return NewFile(path=name, pieces=pieces, step=step, relative=is_relative)

        added = [
            new_file(names[key], uploader.send_own(copy), at)
            for key, at, copy in versions
            if key in names and names[key] not in packs
        ]
        for name, keys in members.items():
            if keys != earlier.get(name) or not changed.keys().isdisjoint(keys):
                pieces = self._send_pack(uploader, keys) if name in packs else send(keys[0])
                added.append(new_file(name, pieces, max(entries[key].modified for key in keys)))
        pieces_of = self._pieces | {file.path: file.pieces for file in added}
        aliases = self._aliases(after)
        added += [
            NewFile(path=name, pieces=pieces_of[target])
            for name, target in aliases.items()
            if target in pieces_of and pieces_of[target] != pieces_of.get(name)
        ]
        for key in unfinished:
            name = UNFINISHED + naming.default_name(self.workspace, key)[-400:].lstrip("./")
            added.append(NewFile(path=name, pieces=send(key)))
        gone = {*earlier, *self._aliases(before)} - {*members, *aliases, *self._saved}
        if added or replace(after, saved=before.saved) != before:
            pieces = uploader.send_opened(io.BytesIO(after.encode()))
            added.append(NewFile(path=manifest.NAME, pieces=pieces))
            uploader.commit(FileChanges(add=added, remove=sorted(gone), abandon_others=True))
            self._pieces |= {file.path: file.pieces for file in added}
            self._pieces = {name: each for name, each in self._pieces.items() if name not in gone}
            self.manifest = after

    def _aliases(self, stored: Manifest) -> dict[str, str]:
        """Map each link, such as `last.pt`, to the stored file whose content it is listed with."""
        aliases, taken = {}, set(stored.names.values())
        for key, entry in stored.entries.items():
            if entry.kind == "link":
                is_relative = entry.target.startswith("./")
                target = posixpath.join(posixpath.dirname(key) * is_relative, entry.target)
                name = stored.names.get(posixpath.normpath(target))
                if name and name not in stored.packs:
                    aliases[naming.default_name(self.workspace, key)] = name
        return {name: target for name, target in aliases.items() if name not in taken}

    def _send_pack(self, uploader: Uploader, keys: list[str]) -> list[str]:
        with tempfile.TemporaryFile(dir=self.workspace.folder) as pack:
            with tarfile.open(fileobj=pack, mode="w") as archive:
                for key in keys:
                    with uploader.open(self.workspace.folder / key) as file:
                        name = naming.default_name(self.workspace, key)
                        archive.addfile(archive.gettarinfo(arcname=name, fileobj=file), file)
            return uploader.send_opened(pack)


def _by_name(names: Mapping[str, str]) -> dict[str, list[str]]:
    members = defaultdict(list)
    for key, name in sorted(names.items()):
        members[name].append(key)
    return dict(members)
