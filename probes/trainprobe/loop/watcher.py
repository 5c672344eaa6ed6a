"""Intercepting what a training loop does, and recording its models, optimizers and batches."""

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
from trainprobe.hook.applying.peak_lr import scheduled_peak_lr
from trainprobe.hook.patching import wrap, wrap_attribute
from trainprobe.loop.batch_functions import CallRecorder
from trainprobe.loop.batches import WatchedIterator
from trainprobe.loop.link import ProbeLink
from trainprobe.loop.loops import script_frames
from trainprobe.loop.output_cache import TransientHook
from trainprobe.tracebacks import is_user_file

_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}
RealCall = Callable[[], Any]


class LoopHandler:
    """Decides what the script's calls do. Each method gets the real call, and may skip it."""

    def on_backward(self, loss: Tensor, real: RealCall) -> None:
        real()

    def on_step(self, optimizer: Optimizer, closure: RealCall | None, real: RealCall) -> Any:
        return real()

    def on_clip(self, parameters: Any, norm: float, order: float, real: RealCall) -> Any:
        return real()

    def on_zero_grad(self, real: RealCall) -> None:
        real()

    def on_fetch(self, source: Any, position: int, real: RealCall) -> Any:
        return real()

    def on_schedule(self, scheduler: LRScheduler, real: RealCall) -> None:
        real()

    def on_call(self, module: nn.Module) -> None:
        pass


class Watcher:
    """Passes the script's calls to `handler`, but not those of the probe or other threads."""

    def __init__(self, link: ProbeLink) -> None:
        self.link, self.handler = link, LoopHandler()
        #: Each optimizer, and the file and line at which it was created.
        self.optimizers: dict[Optimizer, str] = {}
        self.scalers: list[Any] = []
        #: The modules with weights that the script calls itself, and DDP's wrappers around them.
        self.modules: dict[nn.Module, None] = {}
        self.wrappers: dict[nn.Module, None] = {}
        self.precision = "fp32"
        #: The model's input in its last training pass.
        self.inputs: Tensor | None = None
        #: How many batches from each source the model has trained on.
        self.trained_on: Counter[Any] = Counter()
        self.evaluated_on: dict[Any, None] = {}
        self.calls = CallRecorder()
        self.is_agent = False
        #: Whether the script calls `torch.autograd.grad`, as for a gradient penalty.
        self.differentiates = False
        self._thread: int | None = threading.get_ident()
        #: The source of each batch that was fetched since the model was last called.
        self._recent_sources: list[Any] = []
        self._is_trainable: dict[nn.Module, bool] = {}
        #: For each module, whether its inputs required gradients: never, always, or both.
        self._input_kinds: dict[nn.Module, set[bool]] = {}
        self._sampled: set[type] = set()
        self._is_stepping, self._depth = False, 0
        self._hooked: set[type] = set()
        self._iterators: WeakSet[WatchedIterator] = WeakSet()
        self._initial_lrs: dict[Optimizer, float] = {}
        self._watching = ExitStack()
        self._install()

    @property
    def is_intercepting(self) -> bool:
        """Whether the caller is the script, as opposed to the probe or another thread."""
        return threading.get_ident() == self._thread

    @property
    def discriminators(self) -> list[nn.Module]:
        """The modules that are given both data and another module's output, as a GAN's is."""
        return [module for module, kinds in self._input_kinds.items() if len(kinds) == 2]

    @contextmanager
    def intercepting(self, is_intercepting: bool = True) -> Iterator[None]:
        """Treat this thread's calls as the script's, or with `False` treat none as the script's."""
        before, self._thread = self._thread, threading.get_ident() if is_intercepting else None
        try:
            yield
        finally:
            self._thread = before

    def record_call(self, module: nn.Module, inputs: Any) -> None:
        """Record a forward pass, which shows whether the latest batches were for training."""
        self.link.heartbeat()
        self.handler.on_call(module)
        if module not in self._is_trainable:
            self._is_trainable[module] = any(weight.requires_grad for weight in module.parameters())
        if not self._is_trainable[module]:
            return
        if module.training and torch.is_grad_enabled():
            self.trained_on.update(self._recent_sources)
            is_output = any(tensor.requires_grad for tensor in tensors_in(inputs))
            self._input_kinds.setdefault(module, set()).add(is_output)
        else:
            self.evaluated_on.update(dict.fromkeys(self._recent_sources))
        self._recent_sources = []

    def assumed_peak_lr(self, optimizer: Optimizer) -> float:
        """Return the peak learning rate that `exec` would assume for this optimizer."""
        peaks = [peak for g in optimizer.param_groups if (peak := scheduled_peak_lr(g)) is not None]
        return float(max(peaks, default=self._initial_lrs.get(optimizer, 0)))

    def fetch(self, source: Any, position: int, real: RealCall) -> Any:
        if not self.is_intercepting:
            return real()
        before = self._recent_sources[-1000:]
        batch = self.handler.on_fetch(source, position, real)
        self._recent_sources = before  # forget any inner loaders that this one fetched from
        if torch.is_grad_enabled():
            self._recent_sources.append(source)
        else:
            self.evaluated_on[source] = None
        return batch

    def rewind_iterators(self) -> None:
        """Rewind each of the script's iterators to its loader's first batch."""
        for each in self._iterators:
            each.rewind()

    def hook(self, owner: Any, name: str, action: Callable[..., Any]) -> None:
        """Intercept a method. `action` is called with the real call and the script's arguments."""
        wrap_attribute(owner, name, partial(self._intercept, action))

    def stop_watching(self) -> None:
        """Remove the costly hooks, and hook the scheduler classes, which all exist by now."""
        self._watching.close()
        self._depth, kinds = 0, [LRScheduler]
        for kind in kinds:
            kinds += kind.__subclasses__()
            if "step" in vars(kind):
                self.hook(kind, "step", lambda real, s, *_, **__: self.handler.on_schedule(s, real))

    def _install(self) -> None:
        wrap_attribute(Optimizer, "__init__", self._on_new_optimizer)
        wrap_attribute(torch.amp.GradScaler, "__init__", self._on_new_scaler)
        for owner in (Tensor, torch.autograd):
            self.hook(owner, "backward", self._backward)
        self.hook(torch.autograd, "grad", self._differentiate)
        for kind in (nn.Module, Optimizer):
            self.hook(kind, "zero_grad", lambda real, *_, **__: self.handler.on_zero_grad(real))
        for module in (nn.utils, nn.utils.clip_grad):
            self.hook(module, "clip_grad_norm_", self._clip)
        clip = partial(self._intercept, lambda real, _, *a, **k: self._clip(real, *a, **k))
        wrap("accelerate.accelerator:Accelerator.clip_grad_norm_", clip)
        self.hook(DataLoader, "__iter__", self._open_iterator)
        for name in ("DataLoaderShard", "DataLoaderDispatcher"):  # these read a batch ahead
            wrap(
                f"accelerate.data_loader:{name}.__iter__",
                partial(self._intercept, self._open_iterator),
            )

    def _intercept(self, action: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_intercepting:
            return call(*args, **kwargs)
        return action(partial(call, *args, **kwargs), *args, **kwargs)

    def _on_new_optimizer(self, init: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        init(optimizer, *args, **kwargs)
        if not self.optimizers:
            self._thread = threading.get_ident()
            warnings.filterwarnings("ignore", ".*when there are global hooks on modules")
            self._watching.enter_context(eagerly())
            self._watching.enter_context(register_module_forward_pre_hook(self._before_forward))
            leave = register_module_forward_hook(self._after_forward, always_call=True)
            self._watching.enter_context(leave)
        if not self.is_intercepting:
            return
        frames = script_frames()
        frame = next((f for f in frames[::-1] if is_user_file(f.f_code.co_filename)), frames[-1])
        self.optimizers[optimizer] = f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
        self._initial_lrs[optimizer] = max(float(g.get("lr") or 0) for g in optimizer.param_groups)
        if type(optimizer) not in self._hooked:
            self._hooked.add(type(optimizer))
            self.hook(type(optimizer), "step", self._step)
            vars(type(optimizer).step)["hooked"] = True  # or torch would call its hooks twice

    def _on_new_scaler(self, init: Any, scaler: Any, *args: Any, **kwargs: Any) -> None:
        """Disable a new GradScaler for now, so that no step is skipped and no loss is scaled."""
        init(scaler, *args, **kwargs)
        if self.is_intercepting and scaler.is_enabled():
            self.scalers.append(scaler)
            scaler._enabled = False

    def _backward(self, real: RealCall, tensors: Any, *_: Any, **__: Any) -> None:
        def unwatched() -> None:  # activation checkpointing calls it again, from within
            with self.intercepting(False):
                real()

        if not self.modules:  # the script computes with bare weights
            self.trained_on.update(self._recent_sources)
            self._recent_sources = []
        first, *rest = [tensors] if isinstance(tensors, Tensor) else tensors
        self.handler.on_backward(sum(rest, first), unwatched)

    def _differentiate(self, real: RealCall, *_: Any, **__: Any) -> Any:
        self.differentiates = True
        return real()

    def _step(
        self, real: RealCall, optimizer: Optimizer, closure: Any = None, *_: Any, **__: Any
    ) -> Any:
        if self._is_stepping:  # one optimizer may step another
            return real()

        def unnested() -> Any:
            self._is_stepping = True
            try:
                return real()
            finally:
                self._is_stepping = False

        return self.handler.on_step(optimizer, closure, unnested)

    def _clip(
        self,
        real: RealCall,
        parameters: Any,
        max_norm: float,
        norm_type: Any = 2,
        *_: Any,
        **__: Any,
    ) -> Any:
        return self.handler.on_clip(parameters, float(max_norm), float(norm_type), real)

    def _open_iterator(self, real: RealCall, loader: Any) -> WatchedIterator:
        self._iterators.add(opened := WatchedIterator(loader, real, self.fetch))
        return opened

    def _before_forward(self, module: nn.Module, args: Any) -> None:
        if not self.is_intercepting:
            return
        if isinstance(module, nn.parallel.DistributedDataParallel):
            self.wrappers[module] = None
        if _is_wrapper(module):
            return
        self._depth += 1
        if self._depth == 1 and next(module.parameters(), None) is not None:
            if not self.modules:
                self._watching.callback(sys.setprofile, sys.getprofile())
                sys.setprofile(self._profile)
            if module not in self.modules:  # a hook on all modules gets no keywords
                handle = module.register_forward_hook(
                    TransientHook(self._record_inputs), with_kwargs=True
                )
                self._watching.enter_context(handle)
            self.modules[module] = None
            self.record_call(module, args)
        if self.precision == "fp32" and module.training and torch.is_grad_enabled():
            self.precision = _precision_in(module)

    def _after_forward(self, module: nn.Module, *_: Any) -> None:
        if self.is_intercepting and self._depth and not _is_wrapper(module):
            self._depth -= 1

    def _record_inputs(self, module: nn.Module, args: Any, kwargs: Any, _: Any) -> None:
        if self.is_intercepting and not self._depth and module.training and torch.is_grad_enabled():
            data = (t for t in tensors_in((args, kwargs)) if t.dim() and not t.grad_fn)
            self.inputs = next(data, self.inputs)

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        if self._depth or event[:2] == "c_" or not self.is_intercepting:
            return
        self.calls.record(frame, event, result)
        name = frame.f_code.co_name
        if event == "call" and name in ("step", "sample", "log_prob"):
            self._detect_agent(name, frame.f_locals.get("self"))

    def _detect_agent(self, method: str, owner: object) -> None:
        """Detect an agent: it steps an environment, or takes `log_prob` of what it sampled."""
        if isinstance(owner, Distribution):
            if method == "sample":
                self._sampled.add(type(owner))
            self.is_agent |= method == "log_prob" and type(owner) in self._sampled
        elif method == "step" and hasattr(owner, "reset") and not hasattr(owner, "state_dict"):
            self.is_agent |= "env" in "".join(kind.__name__ for kind in type(owner).__mro__).lower()


def _is_wrapper(module: nn.Module) -> bool:
    """Return whether the module is a DDP wrapper or a LightningModule, which must always run.

    One communicates with the other ranks, and the other holds the code of a training step.
    """
    inner = module._modules.get("_orig_mod") or module  # under torch.compile
    is_wrapper = isinstance(inner, nn.parallel.DistributedDataParallel)
    return is_wrapper or hasattr(type(inner), "training_step")


def _precision_in(module: nn.Module) -> str:
    """Return the precision that autocast gives a matrix product on the module's device."""
    if (weight := next(module.parameters(recurse=False), None)) is None or weight.is_meta:
        return "fp32"
    one = torch.ones(1, 1, dtype=torch.float32, device=weight.device)
    return _PRECISIONS.get((one @ one).dtype, "fp32")
