"""`--watch`: the loss, rate and layer statistics of a script that knows nothing of trainprobe."""

import gc
import logging
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from trainprobe.hook.patching import on_import, wrap

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from trainprobe_client import TrackedRun

log = logging.getLogger(__name__)
Call = Callable[..., Any]


def watch_torch() -> None:
    """It does nothing until the process imports torch."""
    on_import("torch", lambda _: Watcher().install())


class Watcher:
    """A step's loss is the sum of what was differentiated since the last, before any scaling."""

    def __init__(self) -> None:
        self._run: TrackedRun | None = None
        self._optimizers = weakref.WeakSet["Optimizer"]()
        self._first: Callable[[], Optimizer | None] = lambda: None
        self._loss: Tensor | None = None
        self._scaled: tuple[int, Tensor] | None = None
        self._has_failed = False

    def install(self) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        wrap("torch.autograd:backward", self._backward)
        wrap("torch.amp:GradScaler.scale", self._scale)
        wrap("torch.amp:GradScaler.update", self._update)
        register_optimizer_step_post_hook(
            lambda optimizer, *_: self._guarded(self._stepped, optimizer)
        )

    def _scale(self, real: Call, scaler: object, outputs: Any) -> Any:
        scaled = real(scaler, outputs)
        self._scaled = (id(scaled), outputs.detach()) if hasattr(outputs, "detach") else None
        return scaled

    def _backward(self, real: Call, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        self._guarded(self._add, tensors)
        return real(tensors, *args, **kwargs)

    def _update(self, real: Call, *args: Any, **kwargs: Any) -> Any:
        """A scaler skips the step of a loss that is not finite, and that loss must show."""
        self._guarded(self._log)
        return real(*args, **kwargs)

    def _add(self, loss: Any) -> None:
        if hasattr(loss, "numel") and loss.numel() == 1:
            scaled, self._scaled = self._scaled, None
            part = scaled[1] if scaled and scaled[0] == id(loss) else loss.detach()
            self._loss = part.clone() if self._loss is None else self._loss + part

    def _stepped(self, optimizer: "Optimizer") -> None:
        if optimizer not in self._optimizers:
            from trainprobe_client import track

            self._optimizers.add(optimizer)
            self._run = self._run or track(resume=os.environ["TRAINPROBE_RUN"])
            if self._first() is None:
                self._first = weakref.ref(optimizer)
            if (model := _model_of(optimizer)) is not None:
                self._run.watch(model, optimizer)
        if optimizer is self._first():
            self._log()

    def _log(self) -> None:
        if self._run and self._loss is not None and (optimizer := self._first()):
            rate = max(group["lr"] for group in optimizer.param_groups)
            self._run.log({"watch/loss": self._loss, "watch/lr": rate})
        self._loss = None

    def _guarded(self, work: Call, *arguments: Any) -> None:
        try:
            if not self._has_failed:
                work(*arguments)
        except Exception as error:  # watching must never stop the training
            self._has_failed = True
            log.warning("trainprobe has stopped watching: %s", error)


def _model_of(optimizer: "Optimizer") -> "nn.Module | None":
    """The smallest module that holds the most of its weights."""
    from torch import nn

    weights = {weight for group in optimizer.param_groups for weight in group["params"]}
    modules = (each for each in gc.get_objects() if issubclass(type(each), nn.Module))
    ranked = (
        (len(weights.intersection(module.parameters())), -len(list(module.modules())), module)
        for module in modules
        if hasattr(module, "_modules")  # one may be half built
    )
    best = max(ranked, key=lambda each: each[:2], default=None)
    return best[2] if best and best[0] else None
