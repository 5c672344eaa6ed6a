"""Hooks on all that a training loop does, and what they see of its model and its batches."""

import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from trainprobe.engine.data.batches import tensors_in
from trainprobe.engine.optional import eagerly
from trainprobe.hook.patching import wrap, wrap_attribute
from trainprobe.loop.batches import Calls, Pass
from trainprobe.loop.link import Link
from trainprobe.loop.loops import script_frames
from trainprobe.loop.output_cache import Unsaved
from trainprobe.tracebacks import is_users

_HALVES = {torch.float16: "fp16", torch.bfloat16: "bf16"}
Real = Callable[[], Any]


class Handler:
    """Decides what the script's calls do. Each method gets the real call, to make or not."""

    def on_backward(self, loss: Tensor, real: Real) -> None:
        real()

    def on_step(self, optimizer: Optimizer, closure: Real | None, real: Real) -> Any:
        return real()

    def on_clip(self, parameters: Any, norm: float, order: float, real: Real) -> Any:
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
    """Passes the script's calls to a handler. Those of the probe, or of other threads, pass by."""

    def __init__(self, link: Link) -> None:
        self.link, self.handler = link, Handler()
        #: Each optimizer, and the line at which it was made.
        self.optimizers: dict[Optimizer, str] = {}
        self.scalers: list[Any] = []
        #: The modules with weights that the script calls itself, and DDP's wrappers around them.
        self.modules: dict[nn.Module, None] = {}
        self.wrappers: dict[nn.Module, None] = {}
        self.precision = "fp32"
        #: What the model was last trained on, and the batches of each source that it has had.
        self.inputs: Tensor | None = None
        self.trained_on: Counter[Any] = Counter()
        self.evaluated_on: dict[Any, None] = {}
        self.calls = Calls()
        self.acts = self.differentiates = False
        self._thread: int | None = threading.get_ident()
        self._fresh: list[Any] = []
        self._trains: dict[nn.Module, bool] = {}
        self._given: dict[nn.Module, set[bool]] = {}
        self._sampled: set[type] = set()
        self._is_stepping, self._depth = False, 0
        self._hooked: set[type] = set()
        self._passes: WeakSet[Pass] = WeakSet()
        self._made_rates: dict[Optimizer, float] = {}
        self._watching = ExitStack()
        self._install()

    @property
    def is_inside(self) -> bool:
        """Whether it is the script that is running now."""
        return threading.get_ident() == self._thread

    @property
    def critics(self) -> list[nn.Module]:
        """The modules that are given both data and another module's output, as a GAN's is."""
        return [module for module, given in self._given.items() if len(given) == 2]

    @contextmanager
    def inside(self, is_inside: bool = True) -> Iterator[None]:
        before, self._thread = self._thread, threading.get_ident() if is_inside else None
        try:
            yield
        finally:
            self._thread = before

    def note_call(self, module: nn.Module, inputs: Any) -> None:
        """The batches that were fetched since the last call are for training, or else not."""
        self.link.pulse()
        self.handler.on_call(module)
        if module not in self._trains:
            self._trains[module] = any(weight.requires_grad for weight in module.parameters())
        if not self._trains[module]:
            return
        if module.training and torch.is_grad_enabled():
            self.trained_on.update(self._fresh)
            is_output = any(tensor.requires_grad for tensor in tensors_in(inputs))
            self._given.setdefault(module, set()).add(is_output)
        else:
            self.evaluated_on.update(dict.fromkeys(self._fresh))
        self._fresh = []

    def made_rate(self, optimizer: Optimizer) -> float:
        """As `exec` reads it: a scheduler notes the rate that was meant, and a loop does not."""
        groups = optimizer.param_groups
        noted = [g.get("max_lr", g["initial_lr"]) for g in groups if "initial_lr" in g]
        return float(max(noted, default=self._made_rates.get(optimizer, 0)))

    def fetch(self, source: Any, position: int, real: Real) -> Any:
        if not self.is_inside:
            return real()
        before = self._fresh[-1000:]
        batch = self.handler.on_fetch(source, position, real)
        self._fresh = before  # less the loaders that this one wraps
        if torch.is_grad_enabled():
            self._fresh.append(source)
        else:
            self.evaluated_on[source] = None
        return batch

    def reopen_passes(self) -> None:
        """Each iterator that the script holds goes back to its loader's first batch."""
        for each in self._passes:
            each.reopen()

    def hook(self, owner: Any, name: str, action: Callable[..., Any]) -> None:
        """`action` takes the real call, and then the script's arguments."""
        wrap_attribute(owner, name, partial(self._intercept, action))

    def stop_watching(self) -> None:
        """Drop the costly hooks. By now, the script has defined its schedulers."""
        self._watching.close()
        self._depth, kinds = 0, [LRScheduler]
        for kind in kinds:
            kinds += kind.__subclasses__()
            if "step" in vars(kind):
                self.hook(kind, "step", lambda real, s, *_, **__: self.handler.on_schedule(s, real))

    def _install(self) -> None:
        wrap_attribute(Optimizer, "__init__", self._make_optimizer)
        wrap_attribute(torch.amp.GradScaler, "__init__", self._make_scaler)
        for owner in (Tensor, torch.autograd):
            self.hook(owner, "backward", self._backward)
        self.hook(torch.autograd, "grad", self._differentiate)
        for kind in (nn.Module, Optimizer):
            self.hook(kind, "zero_grad", lambda real, *_, **__: self.handler.on_zero_grad(real))
        for module in (nn.utils, nn.utils.clip_grad):
            self.hook(module, "clip_grad_norm_", self._clip)
        clip = partial(self._intercept, lambda real, _, *a, **k: self._clip(real, *a, **k))
        wrap("accelerate.accelerator:Accelerator.clip_grad_norm_", clip)
        self.hook(DataLoader, "__iter__", self._open_pass)
        for name in ("DataLoaderShard", "DataLoaderDispatcher"):  # these read a batch ahead
            wrap(
                f"accelerate.data_loader:{name}.__iter__", partial(self._intercept, self._open_pass)
            )

    def _intercept(self, action: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_inside:
            return call(*args, **kwargs)
        return action(partial(call, *args, **kwargs), *args, **kwargs)

    def _make_optimizer(self, make: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        make(optimizer, *args, **kwargs)
        if not self.optimizers:
            self._thread = threading.get_ident()
            warnings.filterwarnings("ignore", ".*when there are global hooks on modules")
            self._watching.enter_context(eagerly())
            self._watching.enter_context(register_module_forward_pre_hook(self._enter))
            leave = register_module_forward_hook(self._leave, always_call=True)
            self._watching.enter_context(leave)
        if not self.is_inside:
            return
        frames = script_frames()
        frame = next((f for f in frames[::-1] if is_users(f.f_code.co_filename)), frames[-1])
        self.optimizers[optimizer] = f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
        self._made_rates[optimizer] = max(float(g.get("lr") or 0) for g in optimizer.param_groups)
        if type(optimizer) not in self._hooked:
            self._hooked.add(type(optimizer))
            self.hook(type(optimizer), "step", self._step)
            vars(type(optimizer).step)["hooked"] = True  # or torch would call its hooks twice

    def _make_scaler(self, make: Any, scaler: Any, *args: Any, **kwargs: Any) -> None:
        """It is off for now, so that no step is skipped and no loss is scaled."""
        make(scaler, *args, **kwargs)
        if self.is_inside and scaler.is_enabled():
            self.scalers.append(scaler)
            scaler._enabled = False

    def _backward(self, real: Real, tensors: Any, *_: Any, **__: Any) -> None:
        def unwatched() -> None:  # activation checkpointing calls it again, from within
            with self.inside(False):
                real()

        if not self.modules:  # the script computes with bare weights
            self.trained_on.update(self._fresh)
            self._fresh = []
        first, *rest = [tensors] if isinstance(tensors, Tensor) else tensors
        self.handler.on_backward(sum(rest, first), unwatched)

    def _differentiate(self, real: Real, *_: Any, **__: Any) -> Any:
        self.differentiates = True
        return real()

    def _step(
        self, real: Real, optimizer: Optimizer, closure: Any = None, *_: Any, **__: Any
    ) -> Any:
        if self._is_stepping:  # one optimizer may step another
            return real()

        def alone() -> Any:
            self._is_stepping = True
            try:
                return real()
            finally:
                self._is_stepping = False

        return self.handler.on_step(optimizer, closure, alone)

    def _clip(
        self, real: Real, parameters: Any, max_norm: float, norm_type: Any = 2, *_: Any, **__: Any
    ) -> Any:
        return self.handler.on_clip(parameters, float(max_norm), float(norm_type), real)

    def _open_pass(self, real: Real, loader: Any) -> Pass:
        self._passes.add(opened := Pass(loader, real, self.fetch))
        return opened

    def _enter(self, module: nn.Module, args: Any) -> None:
        if not self.is_inside:
            return
        if isinstance(module, nn.parallel.DistributedDataParallel):
            self.wrappers[module] = None
        if _is_shell(module):
            return
        self._depth += 1
        if self._depth == 1 and next(module.parameters(), None) is not None:
            if not self.modules:
                self._watching.callback(sys.setprofile, sys.getprofile())
                sys.setprofile(self._profile)
            if module not in self.modules:  # a hook on all modules gets no keywords
                note = module.register_forward_hook(Unsaved(self._note_inputs), with_kwargs=True)
                self._watching.enter_context(note)
            self.modules[module] = None
            self.note_call(module, args)
        if self.precision == "fp32" and module.training and torch.is_grad_enabled():
            self.precision = _precision_in(module)

    def _leave(self, module: nn.Module, *_: Any) -> None:
        if self.is_inside and self._depth and not _is_shell(module):
            self._depth -= 1

    def _note_inputs(self, module: nn.Module, args: Any, kwargs: Any, _: Any) -> None:
        if self.is_inside and not self._depth and module.training and torch.is_grad_enabled():
            data = (t for t in tensors_in((args, kwargs)) if t.dim() and not t.grad_fn)
            self.inputs = next(data, self.inputs)

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        if self._depth or event[:2] == "c_" or not self.is_inside:
            return
        self.calls.note(frame, event, result)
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


def _is_shell(module: nn.Module) -> bool:
    """Its forward pass must always run: it speaks to the other ranks, or holds a step's code."""
    inner = module._modules.get("_orig_mod") or module  # under torch.compile
    is_wrapper = isinstance(inner, nn.parallel.DistributedDataParallel)
    return is_wrapper or hasattr(type(inner), "training_step")


def _precision_in(module: nn.Module) -> str:
    """What autocast makes of a product here."""
    if (weight := next(module.parameters(recurse=False), None)) is None or weight.is_meta:
        return "fp32"
    one = torch.ones(1, 1, dtype=torch.float32, device=weight.device)
    return _HALVES.get((one @ one).dtype, "fp32")
