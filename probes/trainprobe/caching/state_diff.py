"""What training has changed, in a form that `torch.load(weights_only=True)` can read."""

import tempfile
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainprobe.caching.digest import digest
from trainprobe.engine.randomness import RandomState
from trainprobe.engine.ranks import RANKS
from trainprobe.engine.trainer import Trainer

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
# Torch's private flags on an optimizer, and the parts that are saved separately.
_OPTIMIZER_INTERNALS = frozenset(
    {"state", "param_groups", "_opt_called", "_warned_capturable_if_run_uncaptured"}
)


class StateDiff:
    """Saves and loads the state that a warm-up leads to. Create it before training.

    A state dict alone would miss hidden states and step counters.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        modules = nn.ModuleList([trainer.model, *trainer.companions.modules])
        self._holders: list[Any] = [*modules.modules(), *trainer.optimizers, trainer.scaler]
        self._weights = list(
            {id(p): p for p in (*modules.parameters(), *trainer.parameters)}.values()
        )
        self._before: list[dict[str, str]] | None = None

    def mark(self) -> None:
        """Record the attributes' values, so that only those which change need to be saved."""
        self._before = [
            {name: digest(value, parameters=False) for name, value in _attributes(holder).items()}
            for holder in self._holders
        ]

    def new_file(self) -> IO[bytes]:
        """Return a file for `load`. The ranks cannot reach the cache, so the probe fills it."""
        return tempfile.TemporaryFile()

    def save(self, **more: Any) -> IO[bytes] | None:
        """Return a file with the state and `more`, or `None` if it could not restore every rank."""
        state = self._export()
        is_alike = RANKS.count == 1 or len(set(RANKS.gather(digest(self._weights)))) == 1
        if not RANKS.every(is_alike and state is not None):
            return None
        try:
            torch.save({"state": state, **more}, file := self.new_file())
        except (OSError, RuntimeError):  # on a full disk, go without the cache
            return None
        file.seek(0)
        return file

    def load(self, file: IO[bytes], steps: int) -> list[float]:
        """Restore a state saved during a warm-up of `steps`, and return the losses up to it."""
        file.seek(0)
        stored, trainer = torch.load(file, weights_only=True), self._trainer
        if len(stored["losses"]) == steps:
            trainer.begin(stored["position"])
        else:
            self.mark()
        trainer.skip_to(stored["position"])
        self._apply(stored["state"])
        trainer.usage.add(stored["usage"])
        return list(stored["losses"])

    def _export(self) -> dict[str, Any] | None:
        """Return the state, or `None` if something changed that is not plain data."""
        assert self._before is not None
        if self._trainer.companions.shadows or self._trainer.companions.steppers:
            return None
        changed = [
            {
                name: value
                for name, value in _attributes(holder).items()
                if digest(value, parameters=False) != before.get(name)
            }
            for holder, before in zip(self._holders, self._before, strict=True)
        ]
        state = {
            "weights": [weight.detach() for weight in self._weights],
            "attributes": changed,
            "optimizers": [_optimizer_state(optimizer) for optimizer in self._trainer.optimizers],
            "random": RandomState.capture().as_data(),
        }
        return state if _is_plain(state) else None

    @torch.no_grad()
    def _apply(self, state: dict[str, Any]) -> None:
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.copy_(saved)
        for holder, changed in zip(self._holders, state["attributes"], strict=True):
            for name, value in changed.items():
                setattr(holder, name, value)
        # Not `load_state_dict`, which casts the state to the weights' type.
        for optimizer, groups in zip(self._trainer.optimizers, state["optimizers"], strict=True):
            for group, (settings, states) in zip(optimizer.param_groups, groups, strict=True):
                group.update(settings)
                optimizer.state.update(
                    {p: saved for p, saved in zip(group["params"], states, strict=True) if saved}
                )
        RandomState(*state["random"]).restore()


def _attributes(holder: Any) -> dict[str, Any]:
    if isinstance(holder, nn.Module):
        attributes = {name: v for name, v in vars(holder).items() if name not in _MODULE_INTERNALS}
        return attributes | dict(holder._buffers)
    skipped = _OPTIMIZER_INTERNALS if isinstance(holder, Optimizer) else {"_per_optimizer_states"}
    return {name: value for name, value in vars(holder).items() if name not in skipped}


def _optimizer_state(optimizer: Optimizer) -> list[Any]:
    return [
        (
            {key: value for key, value in group.items() if key not in ("params", "lr")},
            [optimizer.state.get(parameter) for parameter in group["params"]],
        )
        for group in optimizer.param_groups
    ]


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return _is_plain(list(value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str, bytes, Tensor)
