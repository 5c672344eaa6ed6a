"""Starting from a user's checkpoint file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainprobe.engine.optimizers import schedule_free
from trainprobe.engine.trainer import Trainer
from trainprobe.errors import WorkloadError
from trainprobe.words import some_of

_MODEL_KEYS = ("model", "state_dict", "model_state_dict", "model_state", "net", "network")
_OPTIMIZER_KEYS = (
    *("optimizer", "optimizers", "optimizer_state_dict", "optimizer_state", "optimizer_states"),
    *("optim", "opt"),
)
# DDP and torch.compile put these into the names of what they wrap.
_WRAPPING = re.compile(r"^(module\.)+|_orig_mod\.")


def load_checkpoint(path: str, trainer: Trainer) -> None:
    """Load the weights, and any optimizer state. The workload's hyperparameters are kept."""
    switched = schedule_free(trainer.optimizers)
    for optimizer in switched:  # a schedule-free run saves its evaluation weights
        optimizer.eval()
    _load(_read(Path(path).expanduser()), trainer, path)
    for optimizer in switched:
        optimizer.train()


def _load(content: Mapping[str, Any], trainer: Trainer, path: str) -> None:
    nested = (content[key] for key in _MODEL_KEYS if isinstance(content.get(key), Mapping))
    _load_weights(next(nested, content), trainer.model, path)
    states = next((content[key] for key in _OPTIMIZER_KEYS if content.get(key)), None)
    if isinstance(states, Mapping | list | tuple):
        states = [states] if isinstance(states, Mapping) else states
        try:
            for optimizer, state in zip(trainer.optimizers, states, strict=True):
                _load_optimizer(optimizer, state)
        except (ValueError, KeyError, TypeError) as error:
            raise WorkloadError(
                f"The optimizer state in {path} does not fit the workload's optimizer: {error}. "
                "Build the optimizer as it was when saved, or save the model's state alone."
            ) from None


def _read(file: Path) -> Mapping[str, Any]:
    if str(file).startswith("run:"):
        raise WorkloadError(f"{file} is on the server. Submit the probe, or use `Client.download`.")
    if not file.is_file():
        raise WorkloadError(
            f"There is no checkpoint {file}. It must be a file on the machine that runs the probe."
        )
    try:
        if file.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(file)
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        unsafe = re.search(r"GLOBAL (\S+)", str(error))
        reason = (
            f"it holds a pickled {unsafe[1]}" if unsafe else "it is damaged, or of another kind"
        )
        raise WorkloadError(
            f"{file} cannot be loaded as weights only: {reason}. Save tensors and plain values, as "
            "in torch.save(model.state_dict(), path), or load it in the factory."
        ) from None
    if not isinstance(content, Mapping):
        raise WorkloadError(f"{file} holds a {type(content).__name__}. Save a state dict instead.")
    return content


def _load_weights(saved: Mapping[str, Any], model: nn.Module, path: str) -> None:
    current = model.state_dict(keep_vars=True)
    model_names = {_WRAPPING.sub("", name): name for name in current}
    weights = {model_names.get(_WRAPPING.sub("", str(key)), key): v for key, v in saved.items()}
    loaded = {id(current[name]) for name in weights if name in current}
    problems = {
        # safetensors keeps only one name of a tied weight.
        "missing": [name for name in current if id(current[name]) not in loaded],
        "unexpected": [name for name in weights if name not in current],
        "of another shape": [
            f"{name} ({tuple(value.shape)}, not {tuple(current[name].shape)})"
            for name, value in weights.items()
            if isinstance(current.get(name), Tensor) and value.shape != current[name].shape
        ],
    }
    if listed := [f"{kind}: {some_of(names)}" for kind, names in problems.items() if names]:
        raise WorkloadError(
            f"The keys of {path} do not fit the model ({'; '.join(listed)}). "
            "To load a part of it, do so in the factory."
        )
    model.load_state_dict(weights, strict=False)


def _load_optimizer(optimizer: Optimizer, saved: Mapping[str, Any]) -> None:
    groups, settings = optimizer.param_groups, optimizer.state_dict()["param_groups"]
    if len(groups) != len(saved["param_groups"]):
        raise ValueError(f"it has {len(saved['param_groups'])} groups, not {len(groups)}")
    for current, stored in zip(settings, saved["param_groups"], strict=True):
        for key in ("betas", "momentum", "alpha"):
            if (key in current) != (key in stored):
                raise ValueError(f"only one of the two has `{key}`")
        current["params"] = stored["params"]
    optimizer.load_state_dict({"state": saved["state"], "param_groups": settings})
    # Loading creates new groups, but the engine and any scheduler refer to the old ones.
    optimizer.param_groups = groups
