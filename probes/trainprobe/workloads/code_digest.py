"""Hashing a project's source and config files, to tell whether its code has changed."""

import hashlib
import itertools
import json
import os
from pathlib import Path

from trainprobe.workloads.project import committed_files, project_files

_SOURCE_SUFFIXES = {".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".sh"}
_CONFIG_SUFFIXES = {".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin"}
_MAX_CONFIG_BYTES = 1_000_000
# Every tracked run computes `code_digest` as it starts, so a larger project gets none.
_MAX_DIGESTED_FILES = 5000


def file_hashes(root: Path, max_files: int) -> dict[str, str] | None:
    """Hash each source and config file, by its path. Return `None` if there are too many files."""
    paths = list(itertools.islice(project_files(root), max_files + 1))
    if len(paths) > max_files:
        return None
    hashes = {}
    for path in paths:
        is_config = path.suffix in _CONFIG_SUFFIXES and path.stat().st_size <= _MAX_CONFIG_BYTES
        if (is_config or path.suffix in _SOURCE_SUFFIXES) and os.access(path, os.R_OK):
            content = path.read_bytes()
            # `--json > report.json` saves a report, which is not a config.
            if not (is_config and (not content or content.startswith(b'{"options":{"kind":'))):
                hashes[path.relative_to(root).as_posix()] = hashlib.sha256(content).hexdigest()
    return hashes


def code_digest(root: Path) -> str | None:
    """Return a digest that two runs share if their code is the same, or `None` if it is unknown.

    Runs write config files too, such as `logs/version_0/hparams.yaml`. So one that is more than a
    folder deep counts only if it is committed.
    """
    try:
        hashes = file_hashes(root, _MAX_DIGESTED_FILES)
    except OSError:  # a file was removed meanwhile
        return None
    if not hashes:
        return None
    deep = {name for name in hashes if name.count("/") > 1}
    if outputs := {name for name in deep if Path(name).suffix in _CONFIG_SUFFIXES}:
        outputs -= {path.relative_to(root).as_posix() for path in committed_files(root)}
    kept = sorted(item for item in hashes.items() if item[0] not in outputs)
    return hashlib.sha256(json.dumps(kept).encode()).hexdigest()
