"""The cache key: a hash of everything that can change what training does."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

import torch

from trainprobe.caching.digest import digest
from trainprobe.engine.data.batches import tensors_in
from trainprobe.engine.data.loaders import length_of
from trainprobe.engine.devices import describe_device
from trainprobe.engine.optimizers import local_optimizer
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer
from trainprobe.remote import on_ranks
from trainprobe.tracebacks import is_user_file
from trainprobe.version import __version__
from trainprobe.workloads.code_digest import file_hashes

_MAX_FILES = 50_000
_FIRST_BATCHES = 2
_LIBRARY = Path(__file__).parent.parent


def fingerprint(trainer: Trainer, settings: object, project: Path | None) -> str | None:
    """Return the cache key, or `None` if the project has too many files to hash.

    It covers only the first batches of the data. `data_digest` covers the rest.
    """
    files = file_hashes(project, _MAX_FILES) if project else {}
    if files is None:
        return None
    library = [__version__, file_hashes(_LIBRARY, _MAX_FILES)]
    return digest([files, settings, library, on_ranks(_of_trainer)(trainer)])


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
            "versions": [sys.version, _packages(), _imported_code()],
        }
    )
    return RANKS.gather(on_this_rank)


def _length(data: object) -> list[int | None]:
    """Return the length in batches and in rows, where known."""
    return [length_of(data), length_of(getattr(data, "dataset", None))]


def _imported_code() -> list[str]:
    """Hash the user's imported modules, which may lie outside the project."""
    hashes = set()
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and is_user_file(file):
            with suppress(OSError):
                hashes.add(hashlib.sha256(Path(file).read_bytes()).hexdigest())
    return sorted(hashes)


def _packages() -> list[str]:
    """List the `.dist-info` folders, whose names give each package's version at little cost."""
    return sorted({path.name for entry in sys.path for path in Path(entry).glob("*.dist-info")})
