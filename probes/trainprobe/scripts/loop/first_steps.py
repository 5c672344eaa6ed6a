"""A hand-written loop's first steps, which show its habits. No optimizer really steps in them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainprobe.errors import WorkloadError
from trainprobe.scripts.loop.watcher import Handler, Real, Watcher
from trainprobe.scripts.sources import Sampler
from trainprobe.workloads.rates_by_step import Group, RatesByStep

#: The first is often unlike the others. The second is counted, and the third is tested.
STEPS = 3
_MOST_PASSES_WITHOUT_OPTIMIZER, _MOST_PASSES_IN_A_STEP = 50, 5000
# Enough to set off any clipping that the script does in its own way.
_AMPLIFICATION = 2.0**16
_CHANGES_GRADIENTS = "changes its gradients before a step"
NO_OPTIMIZER = (
    "The script computes gradients, but steps no torch.optim.Optimizer, so there is no rate to "
    "set. Call optimizer.step(); torch.optim.SGD does what `p -= lr * p.grad` does."
)
ACTS = (
    "The script draws its data from the model, as reinforcement learning does, so its loss does "
    "not say which setting trains better. Compare whole runs by their reward, or write a factory "
    "with `update` and `score`."
)


@dataclass(kw_only=True)
class Step:
    """What the script did between two steps of its first optimizer."""

    backwards: int = 0
    batches: int = 0
    clips: list[float] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)


class FirstSteps(Handler):
    """Pauses the script after them. With `testing`, looks for what a plain step would not do."""

    def __init__(self, watcher: Watcher, *, testing: bool) -> None:
        self.steps = [Step()]
        #: In the order of their first steps. A step of the first is a step of the run.
        self.optimizers: list[Optimizer] = []
        self.rates = RatesByStep()
        #: What the script does beyond a plain step, as the end of a sentence.
        self.quirks: dict[str, None] = {}
        #: The first optimizer's weights that held an old gradient at each `backward` of a step.
        self.uncleared: set[Tensor] = set()
        self._watcher, self._testing = watcher, testing
        self._buffers: dict[Tensor, Tensor] = {}
        self._gradients = self._weights = torch.empty(0)
        self._fetched, self._has_cleared_none = 0, False

    @property
    def usual(self) -> Step:
        return self.steps[1]

    @property
    def groups(self) -> list[Group]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def weights(self) -> list[Tensor]:
        return [weight for group in self.groups for weight in group["params"]]

    @property
    def source(self) -> Any:
        """The one loader or function that gives the training batches, if there is one."""
        sources = self._watcher.trained_on
        is_alone = len({id(getattr(source, "dataset", source)) for source in sources}) == 1
        if not is_alone or sources.total() < STEPS - 1:
            return None
        source = list(sources)[-1]
        # A loader that gave all of its batches beforehand cannot be made to give others.
        return source if self.usual.batches or isinstance(source, Sampler) else None

    @property
    def batches_in_step(self) -> int:
        if self.source is None:
            return self.usual.backwards
        return self.usual.batches or math.ceil(self._watcher.trained_on.total() / STEPS)

    @property
    def surely_never_clears(self) -> bool:
        """The script may overwrite its gradients, and an optimizer of its own may clear them."""
        optimizer = self.optimizers[0]
        is_stock = type(optimizer).__module__.startswith("torch.optim.")
        may_clear = optimizer._optimizer_step_post_hooks or _CHANGES_GRADIENTS in self.quirks
        return is_stock and not may_clear and self._has_cleared_none

    @torch.no_grad()
    def undo(self) -> None:
        for buffer, value in self._buffers.items():
            buffer.data = value
        for weight in self.weights:
            weight.grad = None

    def on_call(self, module: nn.Module) -> None:
        if not self._testing and len(self.steps) == 1:
            for buffer in module.buffers():
                if buffer not in self._buffers and not nn.parameter.is_lazy(buffer):
                    self._buffers[buffer] = buffer.detach().clone()

    def on_backward(self, loss: Tensor, real: Real) -> None:
        step, watcher = self.steps[-1], self._watcher
        step.backwards += 1
        most = _MOST_PASSES_IN_A_STEP if watcher.optimizers else _MOST_PASSES_WITHOUT_OPTIMIZER
        if step.backwards > most or watcher.acts:
            watcher.process.pause(WorkloadError(ACTS if watcher.acts else NO_OPTIMIZER))
        if loss.numel() != 1:
            self.quirks["calls backward on more than one number"] = None
        if self._is_tested and step.backwards == 1:
            self.uncleared = self._with_gradients()
        elif self._is_tested:
            self.uncleared &= self._with_gradients()
            self._check_gradients()
        real()
        if self._is_tested:
            for gradient in self._all_gradients() if step.backwards == 1 else ():
                gradient.detach().mul_(_AMPLIFICATION)
            self._gradients = self._norms()

    def on_clip(self, arguments: dict[str, Any], real: Real) -> Tensor:
        given = arguments["parameters"]
        clipped = set([given] if isinstance(given, Tensor) else given)
        if math.isfinite(norm := float(arguments["norm"])):  # an infinite one only measures
            self.steps[-1].clips.append(norm)
            is_partial = any(w.grad is not None and w not in clipped for w in self.weights)
            if is_partial or arguments["order"] != 2 or len(self.steps[-1].clips) > 1:
                self.quirks["clips its gradients in its own way"] = None
        return torch.ones(())

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        result = closure() if closure else None
        if closure:
            self.quirks["steps with a closure"] = None
        if optimizer not in self.optimizers:
            self.optimizers.append(optimizer)
        step = self.steps[-1]
        step.optimizers.append(optimizer)
        if optimizer is self.optimizers[0]:
            self._end_step(step)
        elif step.backwards:
            self.quirks["has optimizers with losses of their own"] = None
        return result

    @property
    def _is_tested(self) -> bool:
        return self._testing and len(self.steps) == STEPS

    def _end_step(self, step: Step) -> None:
        fetched = self._watcher.trained_on.total()
        step.batches, self._fetched = fetched - self._fetched, fetched
        self.rates.note(g for made in self._watcher.optimizers for g in made.param_groups)
        weights = _norms(self.weights) if self._testing else self._weights
        if self._is_tested:
            self._check_gradients()
            self._has_cleared_none = self.uncleared == self._with_gradients()
            if not _is_same(weights, self._weights):
                self.quirks["changes the weights outside of its optimizer"] = None
        self._weights = weights
        if len(self.steps) == STEPS:
            self._watcher.process.pause()
        else:
            self.steps.append(Step())

    def _all_gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.weights if weight.grad is not None]

    def _with_gradients(self) -> set[Tensor]:
        weights = (w for group in self.optimizers[0].param_groups for w in group["params"])
        return {w for w in weights if w.grad is not None and w.grad.detach().norm() != 0}

    def _norms(self) -> Tensor:
        return _norms(self._all_gradients())

    def _check_gradients(self) -> None:
        if self._gradients.any() and not self._norms().any():
            self.quirks["clears its gradients after backward, before a step has used them"] = None
        elif not _is_same(self._norms(), self._gradients):
            self.quirks[_CHANGES_GRADIENTS] = None


def _norms(tensors: Iterable[Tensor]) -> Tensor:
    return torch.tensor([float(t.detach().norm()) for t in tensors], device="cpu")


def _is_same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, 1e-6, 0, equal_nan=True)
