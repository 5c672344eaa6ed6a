"""Patching torch, to act around each optimizer's `step` and before each `backward`.

Torch's global step hooks can neither skip a step nor clean up after an exception. So `step` itself
is wrapped, at the place where torch wraps it for those hooks.
"""

import atexit
import os
from collections.abc import Callable
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from .. import channel
from ..patching import wrap
from ..tensors import local
from ..wrappers import unwrapped
from .flags import ExecFlags
from .schedule import STEP_KEY
from .stepper import Stepper

Call = Callable[..., Any]


class _Skipped(BaseException):
    """Aborts a step from inside its closure. The argument is what the closure returned."""


class StepInterceptor:
    """Installs the patches, and passes each optimizer step with its loss to a `Stepper`.

    A step's loss is the sum of the unscaled values that `backward` was called on since the last
    step.
    """

    def __init__(self, flags: ExecFlags) -> None:
        self._flags = flags
        self._initial_lrs = WeakKeyDictionary[Optimizer, list[float]]()
        self._stepper: Stepper | None = None
        self._loss: Tensor | None = None
        self._scaled: tuple[int, Tensor] | None = None
        self._scaler: Any = None
        self._is_stepping = self._has_stepped = False

    def install(self) -> None:
        with_hooks = Optimizer.profile_hook_step
        Optimizer.profile_hook_step = staticmethod(lambda step: self._wrap_step(with_hooks(step)))  # type: ignore[method-assign, assignment]
        wrap("torch.optim:Optimizer.add_param_group", self._add_group)
        wrap("torch.optim:Optimizer.load_state_dict", self._load)
        wrap("torch.autograd:backward", self._backward)
        wrap("torch.amp:GradScaler.scale", self._scale)
        wrap("torch.amp:GradScaler.step", self._scaled_step)
        # It takes a step only to make the optimizer allocate its state.
        wrap("torch.distributed.checkpoint.state_dict:_init_optim_state", self._untracked)

    def _add_group(self, real: Call, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        real(optimizer, *args, **kwargs)
        lr = optimizer.param_groups[-1].get("lr")
        self._initial_lrs.setdefault(optimizer, []).append(float(lr or 0))

    def _load(self, real: Call, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        """Count a checkpoint that was saved under these flags as proof that they were applied.

        A job that is restarted after its last step takes no more steps, and must not fail for that.
        """
        real(optimizer, *args, **kwargs)
        if STEP_KEY in optimizer.param_groups[0]:
            channel.report_step()

    def _scale(self, real: Call, scaler: Any, outputs: Any) -> Any:
        scaled, self._scaler = real(scaler, outputs), scaler
        self._scaled = (id(scaled), outputs.detach()) if isinstance(outputs, Tensor) else None
        return scaled

    def _backward(self, real: Call, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        # Reentrant checkpointing calls this again from inside, with a list.
        if isinstance(tensors, Tensor) and tensors.numel() == 1:
            scaled, self._scaled = self._scaled, None
            part = scaled[1] if scaled and scaled[0] == id(tensors) else local(tensors).detach()
            part = part.reshape(()) if part.dim() else part
            self._loss = part.clone() if self._loss is None else self._loss + part.to(self._loss)
        return real(tensors, *args, **kwargs)

    def _scaled_step(self, real: Call, scaler: Any, optimizer: Any, *args: Any, **kw: Any) -> Any:
        """Count a step that the GradScaler skips, so that its loss is recorded too."""
        self._has_stepped = False
        result = real(scaler, optimizer, *args, **kw)
        if not self._has_stepped:
            self._count(unwrapped(optimizer))
        return result

    def _untracked(self, real: Call, *args: Any, **kwargs: Any) -> Any:
        """Make a call whose optimizer steps are neither counted nor changed."""
        was_stepping, self._is_stepping = self._is_stepping, True
        try:
            return real(*args, **kwargs)
        finally:
            self._is_stepping = was_stepping

    def _wrap_step(self, step: Call) -> Call:
        """Wrap a `step` method. With a closure, the step is prepared after its first call."""
        prepare, finish = (
            torch.compiler.disable(self._prepare),
            torch.compiler.disable(self._finish),
        )

        @wraps(step)
        def stepping(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if self._is_stepping:  # a subclass or a wrapper is delegating its step
                if self._stepper:
                    self._stepper.trust(optimizer)
                return step(optimizer, *args, **kwargs)
            closure = kwargs.get("closure") or next(filter(callable, args[:1]), None)
            is_prepared = has_ended = False
            early: list[Any] = []

            def closure_first() -> Any:
                nonlocal is_prepared
                loss = early.pop() if early else closure()  # type: ignore[misc]
                if not is_prepared:
                    is_prepared = True
                    if not prepare(optimizer):
                        raise _Skipped(loss)
                return loss

            self._is_stepping = True
            try:
                if closure and isinstance(optimizer, LBFGS):  # it reads `lr` before anything else
                    early.append(torch.enable_grad()(closure_first)())
                if closure is None:
                    result = step(optimizer, *args, **kwargs) if prepare(optimizer) else None
                elif "closure" in kwargs:
                    result = step(optimizer, *args, **kwargs | {"closure": closure_first})
                else:
                    result = step(optimizer, closure_first, *args[1:], **kwargs)
                has_ended = True
                return result
            except _Skipped as skipped:
                return skipped.args[0]
            finally:
                finish(optimizer, has_ended)

        return stepping

    def _count(self, optimizer: Optimizer) -> Stepper:
        if self._stepper is None:
            self._stepper = Stepper(self._flags, optimizer, self._initial_lrs)
            atexit.register(self._at_exit, self._stepper, os.getpid())
        loss, self._loss, self._has_stepped = self._loss, None, True
        self._stepper.count(optimizer, loss, self._scaler)
        return self._stepper

    def _prepare(self, optimizer: Optimizer) -> bool:
        return self._count(optimizer).prepare(optimizer)

    def _finish(self, optimizer: Optimizer, has_ended: bool) -> None:
        self._is_stepping, self._loss = False, None  # a closure may have been called many times
        if self._stepper:
            self._stepper.finish(optimizer, has_ended)

    @staticmethod
    def _at_exit(stepper: Stepper, pid: int) -> None:
        if os.getpid() == pid:
            stepper.close()
