"""Standing in the script's loop: around each optimizer's `step`, and before each `backward`.

Torch's global step hooks can neither skip a step nor clean up after an exception, so `step` itself
is wrapped, where torch wraps it for those hooks.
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
from .flags import Flags
from .schedule import STEP
from .stepper import Stepper

Call = Callable[..., Any]


class _Skipped(BaseException):
    """Leaves a step from inside its closure. Its argument is what the closure gave."""


class Loop:
    """A step's loss is the sum of what was differentiated since the last, before any scaling."""

    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._made = WeakKeyDictionary[Optimizer, list[float]]()
        self._stepper: Stepper | None = None
        self._loss: Tensor | None = None
        self._scaled: tuple[int, Tensor] | None = None
        self._scaler: Any = None
        self._is_inside = self._has_stepped = False

    def install(self) -> None:
        with_hooks = Optimizer.profile_hook_step
        Optimizer.profile_hook_step = staticmethod(lambda step: self._wrapped(with_hooks(step)))  # type: ignore[method-assign, assignment]
        wrap("torch.optim:Optimizer.add_param_group", self._add_group)
        wrap("torch.optim:Optimizer.load_state_dict", self._load)
        wrap("torch.autograd:backward", self._backward)
        wrap("torch.amp:GradScaler.scale", self._scale)
        wrap("torch.amp:GradScaler.step", self._scaled_step)
        # It takes a step only to make the optimizer allocate its state.
        wrap("torch.distributed.checkpoint.state_dict:_init_optim_state", self._unseen)

    def _add_group(self, real: Call, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        real(optimizer, *args, **kwargs)
        rate = optimizer.param_groups[-1].get("lr")
        self._made.setdefault(optimizer, []).append(float(rate or 0))

    def _load(self, real: Call, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        """A job that is started again after its last step has had its flags applied."""
        real(optimizer, *args, **kwargs)
        if STEP in optimizer.param_groups[0]:
            channel.stepped()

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
        """A step that the scaler skips still counts, and its loss must show."""
        self._has_stepped = False
        result = real(scaler, optimizer, *args, **kw)
        if not self._has_stepped:
            self._count(unwrapped(optimizer))
        return result

    def _unseen(self, real: Call, *args: Any, **kwargs: Any) -> Any:
        was_inside, self._is_inside = self._is_inside, True
        try:
            return real(*args, **kwargs)
        finally:
            self._is_inside = was_inside

    def _wrapped(self, step: Call) -> Call:
        prepare, finish = (
            torch.compiler.disable(self._prepare),
            torch.compiler.disable(self._finish),
        )

        @wraps(step)
        def stepping(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if self._is_inside:  # a subclass or a wrapper hands its step on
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

            self._is_inside = True
            try:
                if closure and isinstance(optimizer, LBFGS):  # it reads its rate first of all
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
            self._stepper = Stepper(self._flags, optimizer, self._made)
            atexit.register(self._at_exit, self._stepper, os.getpid())
        loss, self._loss, self._has_stepped = self._loss, None, True
        self._stepper.count(optimizer, loss, self._scaler)
        return self._stepper

    def _prepare(self, optimizer: Optimizer) -> bool:
        return self._count(optimizer).prepare(optimizer)

    def _finish(self, optimizer: Optimizer, has_ended: bool) -> None:
        self._is_inside, self._loss = False, None  # a closure may have been called many times
        if self._stepper:
            self._stepper.finish(optimizer, has_ended)

    @staticmethod
    def _at_exit(stepper: Stepper, pid: int) -> None:
        if os.getpid() == pid:
            stepper.close()
