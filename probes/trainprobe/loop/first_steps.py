"""A loop's first steps, which show its habits. No optimizer really steps in them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainprobe.engine.ranks import shard_of
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.errors import WorkloadError
from trainprobe.loop.batches import Sampler, identity_of
from trainprobe.loop.extrapolation import RecordedRates
from trainprobe.loop.loops import Loop, loops_around
from trainprobe.loop.real_run import ACTS, NO_OPTIMIZER, STEPS
from trainprobe.loop.watcher import Handler, Real, Watcher
from trainprobe.rates import Group

_MOST_PASSES_WITHOUT_OPTIMIZER, _MOST_PASSES_IN_A_STEP = 50, 5000
# Enough to set off any clipping that the script does in its own way.
_AMPLIFICATION = 2.0**16
_CHANGES_GRADIENTS = "changes its gradients before a step"
OWN_LOSSES = "has optimizers with losses of their own"


@dataclass(kw_only=True)
class Step:
    """What the script did between two steps of its first optimizer."""

    backwards: int = 0
    batches: int = 0
    clips: list[float] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    modules: dict[nn.Module, None] = field(default_factory=dict)


class FirstSteps(Handler):
    """The first is often unlike the others. The second is counted. The third is tested for what a
    plain step would not do, and at its end `then` is called."""

    def __init__(self, watcher: Watcher, then: Callable[[], None]) -> None:
        self.steps = [Step()]
        #: In the order of their first steps. A step of the first is a step of the run.
        self.optimizers: list[Optimizer] = []
        self.rates = RecordedRates()
        #: What the script does beyond a plain step, as the end of a sentence.
        self.quirks: dict[str, None] = {}
        #: The first optimizer's weights that held an old gradient at each `backward` of a step.
        self.uncleared: set[Tensor] = set()
        #: The modules that no optimizer trains, and that follow those which are trained.
        self.teachers: list[nn.Module] = []
        self._watcher, self._then = watcher, then
        self._places: list[tuple[Any, list[Loop]]] = []
        self._buffers: dict[Tensor, Tensor] = {}
        self._gradients = self._weights = torch.empty(0)
        self._others: dict[nn.Module, Tensor] = {}
        self._fetched, self._backward_depth, self._has_cleared_none = 0, 0, False

    @property
    def usual(self) -> Step:
        return self.steps[1]

    @property
    def weights(self) -> list[Tensor]:
        return [weight for optimizer in self.optimizers for weight in weights_of(optimizer)]

    @property
    def scheduled(self) -> list[Optimizer]:
        """Those that step or may yet do so. An optimizer inside of another is not one."""
        trained = set(self.weights)
        made = self._watcher.optimizers
        return [o for o in made if o in self.optimizers or trained.isdisjoint(weights_of(o))]

    @cached_property
    def source(self) -> Any:
        """The one loader or function that gives the training batches, if there is one."""
        sources = self._watcher.trained_on
        if len(set(map(identity_of, sources))) != 1 or sources.total() < STEPS - 1:
            return None
        source = list(sources)[-1]
        # A loader that gave all of its batches beforehand cannot be made to give others.
        return source if self.usual.batches or isinstance(source, Sampler) else None

    @cached_property
    def batches_in_step(self) -> int:
        if self.source is None:
            return self.usual.backwards
        return self.usual.batches or math.ceil(self._watcher.trained_on.total() / STEPS)

    @property
    def loops(self) -> list[Loop]:
        """Those that hold all of a step: its batches, its backward passes and its updates."""
        trained_on = self._watcher.trained_on
        places = [loops for source, loops in self._places if source is None or source in trained_on]
        return [loop for loop in places[-1] if all(loop in other for other in places)]

    @property
    def has_inner_loop(self) -> bool:
        """Whether one turn of the innermost of `loops` makes all of a step's backward passes."""
        return self._backward_depth > len(self.loops)

    @property
    def surely_never_clears(self) -> bool:
        """The script may overwrite its gradients, and an optimizer of its own may clear them."""
        optimizer = self.optimizers[0]
        is_stock = type(optimizer).__module__.startswith("torch.optim.")
        may_clear = optimizer._optimizer_step_post_hooks or _CHANGES_GRADIENTS in self.quirks
        return is_stock and not may_clear and self._has_cleared_none

    def undo(self) -> None:
        """Put the models and the optimizers back as the script made them."""
        with self._made:
            pass
        for buffer, value in self._buffers.items():
            buffer.data = value

    def on_call(self, module: nn.Module) -> None:
        self.steps[-1].modules[module] = None
        for buffer in module.buffers() if len(self.steps) == 1 else ():
            if buffer not in self._buffers and not nn.parameter.is_lazy(buffer):
                self._buffers[buffer] = buffer.detach().clone()

    def on_fetch(self, source: Any, position: int, real: Real) -> Any:
        if torch.is_grad_enabled():
            self._note_place(source)
        return real()

    def on_backward(self, loss: Tensor, real: Real) -> None:
        step, watcher = self.steps[-1], self._watcher
        watcher.link.connect()
        self._note_place()
        self._backward_depth = len(self._places[-1][1]) if self._places else 0
        step.backwards += 1
        most = _MOST_PASSES_IN_A_STEP if watcher.optimizers else _MOST_PASSES_WITHOUT_OPTIMIZER
        if step.backwards > most or watcher.acts:
            watcher.link.fail(WorkloadError(ACTS if watcher.acts else NO_OPTIMIZER))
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
            self._gradients = _norms(self._all_gradients())

    def on_clip(self, parameters: Any, norm: float, order: float, real: Real) -> Tensor:
        clipped = set([parameters] if isinstance(parameters, Tensor) else parameters)
        if math.isfinite(norm):  # an infinite one only measures
            self.steps[-1].clips.append(norm)
            is_partial = any(w.grad is not None and w not in clipped for w in self.weights)
            if is_partial or order != 2 or len(self.steps[-1].clips) > 1:
                self.quirks["clips its gradients in its own way"] = None
        return torch.ones(())

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        result = closure() if closure else None
        self._watcher.link.connect()
        self._note_place()
        if optimizer not in self.optimizers:
            self.optimizers.append(optimizer)
        step = self.steps[-1]
        step.optimizers.append(optimizer)
        if optimizer is self.optimizers[0]:
            self._end_step(step)
        elif step.backwards:
            self.quirks[OWN_LOSSES] = None
        return result

    @property
    def _is_tested(self) -> bool:
        return len(self.steps) == STEPS

    def _note_place(self, source: Any = None) -> None:
        if len(self.steps) > 1 and (source is None or len(self._places) < _MOST_PASSES_IN_A_STEP):
            self._places.append((source, loops_around()))

    def _end_step(self, step: Step) -> None:
        self._watcher.link.count_step()
        fetched = self._watcher.trained_on.total()
        step.batches, self._fetched = fetched - self._fetched, fetched
        self.rates.note(groups_of(self.scheduled))
        if not self._is_tested:
            if len(self.steps) == STEPS - 1:
                self._prepare_test()
            self.steps.append(Step())
            return
        self._check_gradients()
        self._has_cleared_none = self.uncleared == self._with_gradients()
        others = self._other_weights()
        self.teachers = [
            m for m in others if not torch.equal(others[m], self._others.get(m, others[m]))
        ]
        if self.teachers or not _is_same(_norms(self.weights), self._weights):
            self.quirks["changes the weights outside of its optimizer"] = None
        self._then()

    @torch.no_grad()
    def _prepare_test(self) -> None:
        """Move the weights as a step would, to see whether the script moves any in turn."""
        gradients = {weight: weight.grad for weight in self.weights}
        for weight in gradients:
            weight.grad = None
        self._made = Snapshot([*self._watcher.modules, *self._watcher.optimizers], "aside")
        for weight, gradient in gradients.items():
            weight.grad = gradient
            if weight.requires_grad:  # `data`, since another optimizer's backward may be to come
                shard_of(weight).data.mul_(0.99)
        self._weights, self._others = _norms(self.weights), self._other_weights()

    def _other_weights(self) -> dict[nn.Module, Tensor]:
        trained = set(self.weights)
        return {
            module: _norms(
                w for w in module.parameters() if w not in trained and w.is_floating_point()
            )
            for module in self.steps[-1].modules
        }

    def _all_gradients(self) -> list[Tensor]:
        return [shard_of(weight.grad) for weight in self.weights if weight.grad is not None]

    def _with_gradients(self) -> set[Tensor]:
        weights = weights_of(self.optimizers[0])
        return {w for w in weights if w.grad is not None and shard_of(w.grad).detach().norm() != 0}

    def _check_gradients(self) -> None:
        norms = _norms(self._all_gradients())
        if self._gradients.any() and not norms.any():
            self.quirks["clears its gradients after backward, before a step has used them"] = None
        elif not _is_same(norms, self._gradients):
            self.quirks[_CHANGES_GRADIENTS] = None


def groups_of(optimizers: Iterable[Optimizer]) -> list[Group]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _norms(tensors: Iterable[Tensor]) -> Tensor:
    return torch.tensor([float(shard_of(t).detach().norm()) for t in tensors], device="cpu")


def _is_same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, 1e-6, 0, equal_nan=True)
