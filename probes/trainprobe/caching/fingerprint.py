"""The cache key: a hash of everything that can change what training does."""

import hashlib
import itertools
import os
import sys
from pathlib import Path
from typing import Any

import torch

from trainprobe.caching.digest import digest
from trainprobe.engine.data.batches import tensors_in
from trainprobe.engine.data.loaders import length_of
from trainprobe.engine.devices import describe_device
from trainprobe.engine.optimizers import local_optimizer
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer
from trainprobe.remote import on_ranks
from trainprobe.version import __version__
from trainprobe.workloads.project import project_files

_SOURCE_SUFFIXES = {".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".sh"}
_CONFIG_SUFFIXES = {".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin"}
_MAX_CONFIG_BYTES = 1_000_000
_MAX_FILES = 50_000
_FIRST_BATCHES = 2
_LIBRARY = Path(__file__).parent.parent


def fingerprint(trainer: Trainer, params: dict[str, Any], project: Path | None) -> str | None:
    """Return the cache key, or `None` if the project has too many files to hash."""
    files = _files(project) if project else {}
    if files is None:
        return None
    return digest([files, params, __version__, _files(_LIBRARY), on_ranks(_of_trainer)(trainer)])


def weight_digests(trainer: Trainer) -> list[str]:
    """Return a hash of the model's weights on each rank."""
    return RANKS.gather(digest(list(trainer.workload.model.parameters())))


def _of_trainer(trainer: Trainer) -> list[str]:
    workload, optimizers = trainer.workload, map(local_optimizer, trainer.optimizers)
    first = list(trainer.stream.peek(_FIRST_BATCHES))
    val = workload.val
    # The first loss catches what no file shows, such as a setting read from the environment.
    with trainer.snapshot(parameters=False):
        first_loss = float(trainer.loss(first[0]).detach()) if trainer.can.raw_gradients else None
    on_this_rank = digest(
        {
            "seed": trainer.seed,
            "model": [workload.model, trainer.companions.modules, trainer.companions.shadows],
            "optimizers": [(type(o).__qualname__, o.state_dict()) for o in optimizers],
            "functions": [
                workload.loss,
                workload.step,
                workload.update,
                workload.count,
                workload.score,
            ],
            "settings": [workload.accumulation, workload.clip, workload.precision],
            "run": [workload.schedule, workload.steps, trainer.rates.baseline],
            "train": [_length(workload.train), first, list(tensors_in(first)), first_loss],
            "val": [_length(val), trainer.first_val_batches(1)],
            "data_version": workload.data_version,
            # Cached tensors and generators name their GPU by its number.
            "device": [describe_device(trainer.device), torch.cuda.device_count()],
            "versions": [sys.version, _packages()],
        }
    )
    return RANKS.gather(on_this_rank)


def _length(data: object) -> list[int | None]:
    """Return the length in batches and in rows, where known."""
    return [length_of(data), length_of(getattr(data, "dataset", None))]


def _files(root: Path) -> dict[str, str] | None:
    """Hash each source and config file, by its path. Return `None` if there are too many files."""
    paths = list(itertools.islice(project_files(root), _MAX_FILES + 1))
    if len(paths) > _MAX_FILES:
        return None
    hashes = {}
    for path in paths:
        is_config = path.suffix in _CONFIG_SUFFIXES and path.stat().st_size <= _MAX_CONFIG_BYTES
        if (is_config or path.suffix in _SOURCE_SUFFIXES) and os.access(path, os.R_OK):
            content = path.read_bytes()
            # `--json > report.json` must not cause a cache miss in the next run.
            if not (is_config and (not content or content.startswith(b'{"options":{"kind":'))):
                hashes[path.relative_to(root).as_posix()] = hashlib.sha256(content).hexdigest()
    return hashes


def _packages() -> list[str]:
    """List the `.dist-info` folders, whose names give each package's version at little cost."""
    return sorted({path.name for entry in sys.path for path in Path(entry).glob("*.dist-info")})
