"""Find a W&B run's files: those in its folder, and those of the artifacts that it logged."""

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from wandb.env import get_cache_dir

from trainprobe.workloads.project import holds_secrets
from trainprobe_client.importing.sending import Import, SourceFile, local_file

# These are skipped: the imported run has their content, and they may hold unmasked secrets.
_METADATA_FILES = ("config.yaml", "wandb-metadata.json", "wandb-summary.json")
# These are imported as media instead.
_MEDIA_FOLDERS = tuple(f"media/{kind}/" for kind in ("images", "audio", "table", "plotly", "html"))
_CHUNK_BYTES = 1 << 20


def saved_files(job: Import, folder: Path) -> Iterator[SourceFile]:
    """Yield the run's saved files. Follow the links of `wandb.save` only within the project."""
    files, project = folder / "files", folder.parent.parent
    for path in sorted(Path(top, name) for top, _, names in os.walk(files) for name in names):
        if (name := path.relative_to(files).as_posix()).startswith(
            _METADATA_FILES + _MEDIA_FOLDERS
        ):
            continue
        real = path.resolve()
        if real.is_file() and real.is_relative_to(project) and not holds_secrets(str(real)):
            yield local_file(real, name)
        else:
            job.left_out["saved file that is gone, secret or outside the project"] += 1


def artifact_files(job: Import, artifacts: Iterable[Any]) -> Iterator[SourceFile]:
    """Yield the files of each artifact's last version."""
    last = {each.name: each for each in artifacts if each.type not in ("run_table", "job")}
    for name, artifact in last.items():
        for entry in artifact.manifest.contents:
            if not (entry.ref or holds_secrets(entry.path)) and (path := _find_local_copy(entry)):
                yield local_file(path, f"artifacts/{name}/{entry.path}")
            else:
                job.left_out["artifact's file that is secret or cannot be found here"] += 1


def _find_local_copy(entry: Any) -> Path | None:
    """Find an artifact's file in W&B's staging folder, or in its cache if it was uploaded."""
    md5 = base64.b64decode(entry.digest).hex()
    cached = Path(get_cache_dir(), "artifacts/obj/md5", md5[:2], md5[2:])
    for path in Path(entry.local_path), cached:
        if os.access(path, os.R_OK) and path.is_file() and _md5(path) == md5:
            return path
    return None


def _md5(path: Path) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
