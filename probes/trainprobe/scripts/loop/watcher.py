"""Hooks on all that a hand-written loop does, and what its first steps show."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from trainprobe.engine.data.batches import tensors_in
from trainprobe.scripts.sandbox.process import Process
from trainprobe.scripts.sandbox.variables import Variables
from trainprobe.scripts.sources import Calls, Pass, Sampler, identity

_HALVES = {torch.float16: "fp16", torch.bfloat16: "bf16"}
Real = Callable[[], Any]


class Handler:
    """Decides what the script's calls do. Each method gets the real call, to make or not."""

    def on_backward(self, loss: Tensor, real: Real) -> None:
        real()

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        return real()

    def on_clip(self, arguments: dict[str, Any], real: Real) -> Any:
        return real()

    def on_zero_grad(self, real: Real) -> None:
        real()

    def on_fetch(self, source: Any, position: int, real: Real) -> Any:
        return real()

    def on_schedule(self, scheduler: LRScheduler, real: Real) -> None:
        real()

    def on_call(self, module: nn.Module) -> None:
        pass


class Watcher:
    """Passes the script's calls to a handler. Calls that the probe makes are left alone."""

    def __init__(self, process: Process, *, scaling: bool = False) -> None:
        self.process, self.handler, self._scaling = process, Handler(), scaling
        #: Each optimizer, and the line at which it was made.
        self.optimizers: dict[Optimizer, str] = {}
        self.scalers: list[Any] = []
        #: The modules with weights that the script calls itself.
        self.modules: dict[nn.Module, None] = {}
        self.precision = "fp32"
        #: What the model was last trained on, and the batches of each source that it has had.
        self.inputs: Tensor | None = None
        self.trained_on: Counter[Any] = Counter()
        self.evaluated_on: dict[Any, None] = {}
        self.acts = self.differentiates = False
        self._fresh: list[Any] = []
        self._trains: dict[nn.Module, bool] = {}
        self._samplers: dict[object, Sampler] = {}
        self._calls, self._sampled = Calls(), set[type]()
        self._is_busy, self._depth = False, 0
        self._watching = process.patches.enter_context(ExitStack())
        self._install()

    def note_call(self, module: nn.Module) -> None:
        """The batches that were fetched since the last call are for training, or else not."""
        self.handler.on_call(module)
        if self._fresh and self._is_trained(module):
            if module.training and torch.is_grad_enabled():
                self.trained_on.update(self._fresh)
            else:
                self.evaluated_on.update(dict.fromkeys(self._fresh))
            self._fresh = []

    def hook(self, owner: Any, name: str, action: Callable[..., Any]) -> None:
        """`action` takes the real call, and then the script's arguments."""
        self.process.patches.wrap(owner, name, partial(self._intercept, action))

    def stop_watching(self) -> Variables:
        """Drop the costly hooks. A function that gives the batches is hooked instead."""
        self._watching.close()
        variables = Variables(self.process.own_frames())
        if not self.trained_on and self.inputs is not None:
            values = (value for _, value in variables.items())
            if sampler := self._calls.sampler_of(self.inputs, values):
                self._hook_sampler(sampler, variables)
        self._calls = Calls()
        kinds = [LRScheduler]
        for kind in kinds:
            kinds += kind.__subclasses__()
            if "step" in vars(kind):
                self.hook(
                    kind, "step", lambda real, own, *_, **__: self.handler.on_schedule(own, real)
                )
        return variables

    def _install(self) -> None:
        patches = self.process.patches
        patches.wrap(Optimizer, "__init__", self._make_optimizer)
        patches.wrap(torch.amp.GradScaler, "__init__", self._make_scaler)
        # Both, so that the script never pauses inside the probe's own TorchFunctionMode.
        for owner in (Tensor, torch.autograd):
            self.hook(owner, "backward", self._backward)
        self.hook(torch.autograd, "grad", self._differentiate)
        self.hook(nn.Module, "zero_grad", lambda real, *_, **__: self.handler.on_zero_grad(real))
        self.hook(Optimizer, "zero_grad", lambda real, *_, **__: self.handler.on_zero_grad(real))
        for owner in (nn.utils, nn.utils.clip_grad):
            patches.wrap(owner, "clip_grad_norm_", self._clip)
        patches.wrap_named(
            "accelerate.accelerator:Accelerator.clip_grad_norm_",
            lambda clip, own, *args, **kwargs: self._clip(partial(clip, own), *args, **kwargs),
        )
        self.hook(DataLoader, "__iter__", self._open_pass)
        # These read a batch ahead of the loader that they wrap.
        for name in ("DataLoaderShard", "DataLoaderDispatcher"):
            replacement = partial(self._intercept, self._open_pass)
            patches.wrap_named(f"accelerate.data_loader:{name}.__iter__", replacement)

    def _intercept(self, action: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.process.is_inside:
            return call(*args, **kwargs)
        self.process.check()
        return action(partial(call, *args, **kwargs), *args, **kwargs)

    def _make_optimizer(self, make: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        make(optimizer, *args, **kwargs)
        if not self.process.is_inside:
            return
        if not self.optimizers:
            self._watching.enter_context(torch.compiler.set_stance("force_eager"))
            self._watching.enter_context(register_module_forward_pre_hook(self._enter))
            leave = register_module_forward_hook(self._leave, with_kwargs=True, always_call=True)
            self._watching.enter_context(leave)
        self.optimizers[optimizer] = self.process.place()
        self.hook(type(optimizer), "step", self._step)

    def _make_scaler(self, make: Any, scaler: Any, *args: Any, **kwargs: Any) -> None:
        """Without `scaling` it is off, so that no step is skipped and no loss is scaled."""
        make(scaler, *args, **kwargs)
        if self.process.is_inside and scaler.is_enabled():
            self.scalers.append(scaler)
            scaler._enabled = self._scaling

    def _backward(self, real: Real, tensors: Any, *_: Any, **__: Any) -> None:
        if self._depth:  # activation checkpointing calls it again, from within
            return real()  # type: ignore[no-any-return]

        def unwatched() -> None:
            self._depth += 1
            try:
                real()
            finally:
                self._depth -= 1

        self.process.overlay.is_training = self.process.quiet = True
        first, *rest = [tensors] if isinstance(tensors, Tensor) else tensors
        return self.handler.on_backward(sum(rest, first), unwatched)

    def _differentiate(self, real: Real, *_: Any, **__: Any) -> Any:
        self.differentiates = True
        return real()

    def _step(
        self, real: Real, optimizer: Optimizer, closure: Any = None, *_: Any, **__: Any
    ) -> Any:
        if self._is_busy:  # one optimizer may step another
            return real()

        def alone() -> Any:
            self._is_busy = True
            try:
                return real()
            finally:
                self._is_busy = False

        return self.handler.on_step(optimizer, closure, alone)

    def _clip(self, clip: Any, parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
        real = partial(clip, parameters, max_norm, *args, **kwargs)
        if not self.process.is_inside:
            return real()
        order = args[0] if args else kwargs.get("norm_type", 2)
        return self.handler.on_clip(
            {"parameters": parameters, "norm": max_norm, "order": order}, real
        )

    def _open_pass(self, real: Real, loader: Any) -> Pass:
        return Pass(loader, real, lambda one: self._fetch(loader, one.count, one.load))

    def _fetch(self, source: Any, position: int, real: Real) -> Any:
        if not self.process.is_inside:
            return real()
        before = self._fresh[:]
        batch = self.handler.on_fetch(source, position, real)
        self._fresh = before  # less the loaders that this one wraps
        if torch.is_grad_enabled():
            self._fresh.append(source)
        else:
            self.evaluated_on[source] = None
        return batch

    def _hook_sampler(self, sampler: Sampler, variables: Variables) -> None:
        function, signature = sampler.function, inspect.signature(sampler.function)
        self._samplers[identity(sampler.arguments)] = sampler

        def known(arguments: dict[str, Any]) -> Sampler:
            if (key := identity(arguments)) not in self._samplers:
                self._samplers[key] = Sampler(function=function, arguments=arguments)
            return self._samplers[key]

        def sample(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return self._fetch(known(bound.arguments), 0, partial(function, *args, **kwargs))

        self.trained_on[sampler] = sum(c.code is function.__code__ for c in self._calls.returned)
        for call in self._calls.without_gradients:
            if call.code is function.__code__:
                self.evaluated_on[known(call.arguments)] = None
        variables.replace(function, sample)
        for value in sampler.arguments.values():
            if inspect.getattr_static(type(value), function.__name__, None) is function:
                self.process.patches.set(type(value), function.__name__, sample)

    def _is_trained(self, module: nn.Module) -> bool:
        if module not in self._trains:
            self._trains[module] = any(weight.requires_grad for weight in module.parameters())
        return self._trains[module]

    def _enter(self, module: nn.Module, _: Any) -> None:
        if not self.process.is_inside:
            return
        self._depth += 1
        if self._depth == 1 and next(module.parameters(), None) is not None:
            if not self.modules:
                self._watching.callback(sys.setprofile, sys.getprofile())
                sys.setprofile(self._profile)
            self.modules[module] = None
            self.note_call(module)

    def _leave(self, module: nn.Module, args: Any, kwargs: Any, _: Any = None) -> None:
        if not self.process.is_inside or not self._depth:
            return
        self._depth -= 1
        if module.training and torch.is_grad_enabled():
            for device in ("cpu", "cuda", "mps"):
                if torch.is_autocast_enabled(device):
                    self.precision = _HALVES.get(torch.get_autocast_dtype(device), "fp32")
            if not self._depth and module in self.modules:
                data = (t for t in tensors_in((args, kwargs)) if t.dim() and not t.grad_fn)
                self.inputs = next(data, self.inputs)

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        if self._depth or event[:2] == "c_" or not self.process.is_inside:
            return
        self._calls.note(frame, event, result)
        name = frame.f_code.co_name
        if event == "call" and name in ("step", "sample", "log_prob"):
            self._note_acting(name, frame.f_locals.get("self"))

    def _note_acting(self, method: str, owner: object) -> None:
        """An agent steps an environment, or is trained on the odds of what it drew."""
        if isinstance(owner, Distribution):
            if method == "sample":
                self._sampled.add(type(owner))
            self.acts |= method == "log_prob" and type(owner) in self._sampled
        elif method == "step" and hasattr(owner, "reset") and not hasattr(owner, "state_dict"):
            self.acts |= "env" in "".join(kind.__name__ for kind in type(owner).__mro__).lower()
