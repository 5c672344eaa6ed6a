"""The config files in a study's bundle. Paths are relative to the user's working directory."""

import posixpath
from collections.abc import Iterable

from sqlalchemy.orm import Session

from trainprobe.tuning.configs import MAX_CONFIG_BYTES, SUFFIXES
from trainprobe_common import archive
from trainprobe_common.schemas import BundleRef
from trainprobe_server.store.files import bundles


def read(session: Session, reference: BundleRef | None, paths: Iterable[str]) -> dict[str, str]:
    """Return the text of each of `paths` that is a config file in the bundle."""
    if reference is None:
        return {}
    bundle = bundles.get(session, reference.digest)
    names = {path: _name_of(reference, path) for path in paths if path.endswith(SUFFIXES)}
    return {
        path: archive.read_file(bundle.content, name, MAX_CONFIG_BYTES).decode(errors="replace")
        for path, name in names.items()
        if bundle.files.get(name, MAX_CONFIG_BYTES) < MAX_CONFIG_BYTES
    }


def in_bundle(reference: BundleRef, edits: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """Return the edits with each file's path changed to its path in the bundle."""
    return {_name_of(reference, path): values for path, values in edits.items()}


def _name_of(reference: BundleRef, path: str) -> str:
    root, cwd = (reference.origin.root, reference.origin.cwd) if reference.origin else ("/", "/")
    return posixpath.relpath(posixpath.join("/", cwd, path), posixpath.join("/", root))
