"""Watching a loop's first steps, to learn what a step consists of. No optimizer really steps."""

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
from trainprobe.loop.batches import BatchFunction, identity_of
from trainprobe.loop.extrapolation import SparseSchedule
from trainprobe.loop.loops import SourceLoop, loops_around
from trainprobe.loop.real_run import FIRST_STEPS, NO_OPTIMIZER, REINFORCEMENT_LEARNING
from trainprobe.loop.watcher import LoopHandler, RealCall, Watcher
from trainprobe.workloads.recorded_schedule import Group

_MAX_PASSES_WITHOUT_OPTIMIZER, _MAX_PASSES_IN_A_STEP = 50, 5000
# Gradients are multiplied by this, which triggers any clipping that the script does by hand.
_AMPLIFICATION = 2.0**16
_CHANGES_GRADIENTS = "changes its gradients before a step"
SEPARATE_LOSSES = "has optimizers with losses of their own"


@dataclass(kw_only=True)
class StepTrace:
    """What the script did between two steps of its first optimizer."""

    backwards: int = 0
    batches: int = 0
    clips: list[float] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    modules: dict[nn.Module, None] = field(default_factory=dict)


class FirstSteps(LoopHandler):
    """Handles the loop's first three optimizer steps, and then calls `on_end`.

    The first step is often unlike the others, so the second is taken as typical. The third is a
    test: gradients and weights are perturbed, to see whether the script changes them in ways that a
    plain step (backward, clip, update) would not.
    """

    def __init__(self, watcher: Watcher, on_end: Callable[[], None]) -> None:
        self.steps = [StepTrace()]
        #: In the order in which they first stepped. The run's steps are those of the first one.
        self.optimizers: list[Optimizer] = []
        self.schedule = SparseSchedule()
        #: What the script does beyond a plain step. Each completes the sentence "The script ...".
        self.quirks: dict[str, None] = {}
        #: The first optimizer's weights that held an old gradient at each `backward` of a step.
        self.uncleared: set[Tensor] = set()
        #: Modules that no optimizer trains, but that follow the trained weights, as an EMA does.
        self.teachers: list[nn.Module] = []
        self._watcher, self._on_end = watcher, on_end
        #: For each fetch, backward pass and update: the source if any, and the loops around it.
        self._places: list[tuple[Any, list[SourceLoop]]] = []
        self._buffers: dict[Tensor, Tensor] = {}
        self._gradient_norms = self._weight_norms = torch.empty(0)
        self._untrained_norms: dict[nn.Module, Tensor] = {}
        self._fetched, self._backward_depth, self._has_cleared_none = 0, 0, False

    @property
    def typical_step(self) -> StepTrace:
        return self.steps[1]

    @property
    def weights(self) -> list[Tensor]:
        return [weight for optimizer in self.optimizers for weight in weights_of(optimizer)]

    @property
    def all_optimizers(self) -> list[Optimizer]:
        """The optimizers that have stepped or may yet do so, less any that another one wraps."""
        trained = set(self.weights)
        created = self._watcher.optimizers
        return [o for o in created if o in self.optimizers or trained.isdisjoint(weights_of(o))]

    @cached_property
    def source(self) -> Any:
        """The one loader or function that gives the training batches, if there is one."""
        sources = self._watcher.trained_on
        if len(set(map(identity_of, sources))) != 1 or sources.total() < FIRST_STEPS - 1:
            return None
        source = list(sources)[-1]
        # If the script loaded all its batches beforehand, the loader cannot feed it others.
        return source if self.typical_step.batches or isinstance(source, BatchFunction) else None

    @cached_property
    def batches_in_step(self) -> int:
        if self.source is None:
            return self.typical_step.backwards
        return self.typical_step.batches or math.ceil(
            self._watcher.trained_on.total() / FIRST_STEPS
        )

    @property
    def loops(self) -> list[SourceLoop]:
        """The loops that contain a whole step: its fetches, backward passes and updates."""
        trained_on = self._watcher.trained_on
        places = [loops for source, loops in self._places if source is None or source in trained_on]
        return [loop for loop in places[-1] if all(loop in other for other in places)]

    @property
    def has_inner_loop(self) -> bool:
        """Whether the backward passes are in a further loop, inside the innermost of `loops`."""
        return self._backward_depth > len(self.loops)

    @property
    def surely_never_clears(self) -> bool:
        """Whether no gradient is cleared, and no custom optimizer or hook might clear one."""
        optimizer = self.optimizers[0]
        is_stock = type(optimizer).__module__.startswith("torch.optim.")
        may_clear = optimizer._optimizer_step_post_hooks or _CHANGES_GRADIENTS in self.quirks
        return is_stock and not may_clear and self._has_cleared_none

    def undo(self) -> None:
        """Restore the models and the optimizers to the state in which the script created them."""
        with self._initial_state:  # leaving the block restores the snapshot
            pass
        for buffer, value in self._buffers.items():
            buffer.data = value

    def on_call(self, module: nn.Module) -> None:
        self.steps[-1].modules[module] = None
        for buffer in module.buffers() if len(self.steps) == 1 else ():
            if buffer not in self._buffers and not nn.parameter.is_lazy(buffer):
                self._buffers[buffer] = buffer.detach().clone()

    def on_fetch(self, source: Any, position: int, real: RealCall) -> Any:
        if torch.is_grad_enabled():
            self._record_place(source)
        return real()

    def on_backward(self, loss: Tensor, real: RealCall) -> None:
        step, watcher = self.steps[-1], self._watcher
        watcher.link.connect()
        self._record_place()
        self._backward_depth = len(self._places[-1][1]) if self._places else 0
        step.backwards += 1
        limit = _MAX_PASSES_IN_A_STEP if watcher.optimizers else _MAX_PASSES_WITHOUT_OPTIMIZER
        if step.backwards > limit or watcher.is_agent:
            watcher.link.fail(
                WorkloadError(REINFORCEMENT_LEARNING if watcher.is_agent else NO_OPTIMIZER)
            )
        if loss.numel() != 1:
            self.quirks["calls backward on more than one number"] = None
        if self._is_test_step and step.backwards == 1:
            self.uncleared = self._weights_with_gradients()
        elif self._is_test_step:
            self.uncleared &= self._weights_with_gradients()
            self._check_gradients()
        real()
        if self._is_test_step:
            for gradient in self._all_gradients() if step.backwards == 1 else ():
                gradient.detach().mul_(_AMPLIFICATION)
            self._gradient_norms = _norms(self._all_gradients())

    def on_clip(self, parameters: Any, norm: float, order: float, real: RealCall) -> Tensor:
        clipped = set([parameters] if isinstance(parameters, Tensor) else parameters)
        if math.isfinite(norm):  # with an infinite limit, the call only measures the norm
            self.steps[-1].clips.append(norm)
            is_partial = any(w.grad is not None and w not in clipped for w in self.weights)
            if is_partial or order != 2 or len(self.steps[-1].clips) > 1:
                self.quirks["clips its gradients in its own way"] = None
        return torch.ones(())

    def on_step(self, optimizer: Optimizer, closure: RealCall | None, real: RealCall) -> Any:
        result = closure() if closure else None
        self._watcher.link.connect()
        self._record_place()
        if optimizer not in self.optimizers:
            self.optimizers.append(optimizer)
        step = self.steps[-1]
        step.optimizers.append(optimizer)
        if optimizer is self.optimizers[0]:
            self._end_step(step)
        elif step.backwards:
            self.quirks[SEPARATE_LOSSES] = None
        return result

    @property
    def _is_test_step(self) -> bool:
        return len(self.steps) == FIRST_STEPS

    def _record_place(self, source: Any = None) -> None:
        if len(self.steps) > 1 and (source is None or len(self._places) < _MAX_PASSES_IN_A_STEP):
            self._places.append((source, loops_around()))

    def _end_step(self, step: StepTrace) -> None:
        self._watcher.link.count_step()
        fetched = self._watcher.trained_on.total()
        step.batches, self._fetched = fetched - self._fetched, fetched
        self.schedule.record(groups_of(self.all_optimizers))
        if not self._is_test_step:
            if len(self.steps) == FIRST_STEPS - 1:
                self._prepare_test()
            self.steps.append(StepTrace())
            return
        self._check_gradients()
        self._has_cleared_none = self.uncleared == self._weights_with_gradients()
        others = self._measure_untrained()
        self.teachers = [
            m for m in others if not torch.equal(others[m], self._untrained_norms.get(m, others[m]))
        ]
        if self.teachers or not _is_same(_norms(self.weights), self._weight_norms):
            self.quirks["changes the weights outside of its optimizer"] = None
        self._on_end()

    @torch.no_grad()
    def _prepare_test(self) -> None:
        """Change the weights as a step would, to see whether the script then changes others."""
        gradients = {weight: weight.grad for weight in self.weights}
        for weight in gradients:
            weight.grad = None
        self._initial_state = Snapshot([*self._watcher.modules, *self._watcher.optimizers], "aside")
        for weight, gradient in gradients.items():
            weight.grad = gradient
            if weight.requires_grad:  # `data`, since another optimizer's backward may be to come
                shard_of(weight).data.mul_(0.99)
        self._weight_norms, self._untrained_norms = _norms(self.weights), self._measure_untrained()

    def _measure_untrained(self) -> dict[nn.Module, Tensor]:
        trained = set(self.weights)
        return {
            module: _norms(
                w for w in module.parameters() if w not in trained and w.is_floating_point()
            )
            for module in self.steps[-1].modules
        }

    def _all_gradients(self) -> list[Tensor]:
        return [shard_of(weight.grad) for weight in self.weights if weight.grad is not None]

    def _weights_with_gradients(self) -> set[Tensor]:
        weights = weights_of(self.optimizers[0])
        return {w for w in weights if w.grad is not None and shard_of(w.grad).detach().norm() != 0}

    def _check_gradients(self) -> None:
        norms = _norms(self._all_gradients())
        if self._gradient_norms.any() and not norms.any():
            self.quirks["clears its gradients after backward, before a step has used them"] = None
        elif not _is_same(norms, self._gradient_norms):
            self.quirks[_CHANGES_GRADIENTS] = None


def groups_of(optimizers: Iterable[Optimizer]) -> list[Group]:
    return [group for optimizer in optimizers for group in optimizer.param_groups]


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _norms(tensors: Iterable[Tensor]) -> Tensor:
    return torch.tensor([float(shard_of(t).detach().norm()) for t in tensors], device="cpu")


def _is_same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, 1e-6, 0, equal_nan=True)
