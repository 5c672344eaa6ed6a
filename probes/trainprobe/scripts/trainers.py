"""Stopping a script where a framework's Trainer takes over, and taking the workload from it."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainprobe.engine.data.loaders import stated_batch_size
from trainprobe.errors import WorkloadError
from trainprobe.scripts.real_run import (
    PLATEAU,
    Fact,
    RealRun,
    assumed_length,
    assumed_schedule,
    unfreezes,
)
from trainprobe.scripts.sandbox.isolation import LIGHTNING, ONE_PROCESS, is_users
from trainprobe.scripts.sandbox.process import Process
from trainprobe.scripts.sources import OwnBatches
from trainprobe.workloads import hugging_face
from trainprobe.workloads.defaults import ASSUMED_STEPS
from trainprobe.workloads.rates_by_step import RatesByStep
from trainprobe.workloads.workload import Workload, as_workload

_STOPS_EARLY = "The Trainer stops early when its score stalls, which cannot be foreseen."
# With any of these, a LightningModule does more than a plain step, and is driven as a loop.
_OWN_STEPPING = ("optimizer_step", "backward", "configure_gradient_clipping")
Described = tuple[Workload, RealRun]


class Trainers:
    """After the script has paused, `describe` is set if it was for a Trainer."""

    def __init__(self, process: Process) -> None:
        self.describe: Callable[[], Described] | None = None
        self._process = process
        patches = process.patches
        patches.wrap_named("transformers.trainer:Trainer._inner_training_loop", self._train)
        for package in LIGHTNING:
            patches.wrap_named(f"{package}.trainer.trainer:Trainer.fit", self._fit)
            patches.wrap_named(f"{package}.loops.fit_loop:_FitLoop.on_run_start", self._start)

    def _train(self, _: Any, trainer: Any, *__: Any, **___: Any) -> None:
        self.describe = partial(_hugging_face, trainer, self._process)
        self._process.pause()

    def _fit(self, fit: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if trainer.world_size > 1:
            self._process.pause(WorkloadError(ONE_PROCESS))
        trainer.num_sanity_val_steps = 0
        fit(trainer, *args, **kwargs)

    def _start(self, start: Any, loop: Any) -> None:
        start(loop)
        if _steps_plainly(loop.trainer):
            self.describe = partial(_lightning, loop.trainer, self._process)
            self._process.pause()


def keep_fitting(process: Process) -> None:
    """If the script stands in Lightning's own loop, take away its end and its evaluation."""
    for frame in process.frames():
        if type(loop := frame.f_locals.get("self")).__name__ == "_FitLoop" and loop:
            loop.max_epochs = loop.epoch_loop.max_steps = -1
            trainer = loop.trainer
            trainer.limit_val_batches = 0
            trainer.callbacks = [
                c for c in trainer.callbacks if not c.__module__.startswith(LIGHTNING)
            ]


def _hugging_face(trainer: Any, process: Process) -> Described:
    workload = as_workload(hugging_face.describe(trainer))
    run = _real_run(
        workload, process, f"{type(trainer).__name__}, of Transformers", process.place()
    )
    run.by_epochs = trainer.args.max_steps <= 0 and not process.script.steps
    if "plateau" in str(trainer.args.lr_scheduler_type).lower():
        run.findings.append(assumed_schedule(PLATEAU))
    _note_early_stopping(run, trainer.callback_handler.callbacks, process)
    return workload, run


def _steps_plainly(trainer: Any) -> bool:
    module = trainer.lightning_module
    is_own = any(".core." not in getattr(module, name).__module__ for name in _OWN_STEPPING)
    clips_values = trainer.gradient_clip_val and trainer.gradient_clip_algorithm == "value"
    sets_rates = any(map(_reaches_into_optimizer, [module, *trainer.callbacks]))
    return module.automatic_optimization and not (is_own or clips_values or sets_rates)


def _reaches_into_optimizer(holder: object) -> bool:
    """Whether a hook of the user's own may set the rate, as a warm-up written by hand does."""
    methods = (item for kind in type(holder).__mro__ for item in vars(kind).items())
    codes = (
        inspect.unwrap(method).__code__
        for name, method in methods
        if inspect.isfunction(method) and name != "configure_optimizers"
    )
    return any("param_groups" in code.co_names and is_users(code.co_filename) for code in codes)


def _lightning(trainer: Any, process: Process) -> Described:
    module = trainer.lightning_module
    takes_index = len(inspect.signature(module.training_step).parameters) > 1
    for name in ("log", "log_dict"):
        process.patches.set(module, name, lambda *_, **__: None)
    module.on_train_epoch_start()

    def step(model: Any, batch: Any) -> Tensor:
        batch = model._apply_batch_transfer_handler(model._on_before_batch_transfer(batch))
        loss: Tensor = model.training_step(*(batch, 0)[: 1 + takes_index])
        return loss

    planned = trainer.estimated_stepping_batches
    is_endless = not 0 < planned < math.inf
    steps = (process.script.steps or ASSUMED_STEPS) if is_endless else int(planned)
    loaders = trainer.fit_loop._combined_loader
    train = loaders.flattened[0]
    if train is not loaders.iterables:
        train = _Combined(loaders=loaders, batch_size=stated_batch_size(train))
    val = trainer.fit_loop.epoch_loop.val_loop._combined_loader
    precision = str(trainer.precision)
    workload = Workload(
        model=module,
        optimizer=trainer.optimizers,
        train=train,
        val=None if val is None or isinstance(train, _Combined) else val.flattened[0],
        step=step,
        steps=steps,
        schedule=_lightning_rates(trainer, steps),
        accumulation=trainer.accumulate_grad_batches,
        clip=trainer.gradient_clip_val or None,
        precision="bf16"
        if precision == "bf16-mixed"
        else "fp16"
        if precision == "16-mixed"
        else "fp32",
    )
    code = inspect.unwrap(type(module).configure_optimizers).__code__
    place = f"{code.co_filename.rpartition('/')[2]}, line {code.co_firstlineno}"
    run = _real_run(workload, process, "Lightning's Trainer", place)
    is_whole = trainer.limit_train_batches == 1.0 and isinstance(trainer.limit_train_batches, float)
    run.by_epochs = (
        is_whole and trainer.max_steps == -1 and not (is_endless or process.script.steps)
    )
    if is_endless and not process.script.steps:
        run.findings.append(assumed_length(steps, "The Trainer has no limit to its steps."))
    if any(config.reduce_on_plateau for config in trainer.lr_scheduler_configs):
        run.findings.append(assumed_schedule(PLATEAU))
    if holder := next(filter(_may_unfreeze, [module, *trainer.callbacks]), None):
        run.findings.append(unfreezes(f"{type(holder).__name__} may unfreeze weights later on."))
    _note_early_stopping(run, [c for c in trainer.callbacks if _may_act(c, trainer)], process)
    return workload, run


def _may_unfreeze(holder: Any) -> bool:
    """Lightning's fine-tuning callbacks do so between epochs, and so do hooks written by hand."""
    if any(kind.__name__ == "BaseFinetuning" for kind in type(holder).__mro__):
        return True
    hooks = (getattr(holder, f"on_train_epoch_{when}") for when in ("start", "end"))
    codes = filter(None, (getattr(inspect.unwrap(hook), "__code__", None) for hook in hooks))
    names = {name for code in codes for name in code.co_names}
    return not names.isdisjoint(("requires_grad", "requires_grad_", "unfreeze"))


def _may_act(callback: Any, trainer: Any) -> bool:
    """Templates ship an EarlyStopping whose patience outlasts the run."""
    limits = (getattr(callback, f"{kind}_threshold", None) for kind in ("stopping", "divergence"))
    is_by_epoch = trainer.val_check_batch >= trainer.num_training_batches
    outlasts = 0 < (trainer.max_epochs or 0) <= getattr(callback, "patience", 0)
    return not (is_by_epoch and outlasts) or any(limit is not None for limit in limits)


@dataclass(kw_only=True)
class _Combined(OwnBatches):
    """Several loaders, combined as the Trainer does it."""

    loaders: Any
    batch_size: int | None

    def __iter__(self) -> Iterator[Any]:
        return (batch for batch, *_ in self.loaders)


def _lightning_rates(trainer: Any, steps: int) -> RatesByStep:
    epoch = trainer.num_training_batches / trainer.accumulate_grad_batches
    epoch = math.ceil(epoch) if math.isfinite(epoch) else steps
    rates, module = RatesByStep(), trainer.lightning_module
    for step in range(1, steps + 1):
        rates.note(group for optimizer in trainer.optimizers for group in optimizer.param_groups)
        for config in trainer.lr_scheduler_configs if step < steps else ():
            every = config.frequency * (1 if config.interval == "step" else epoch)
            if step % every == 0 and not isinstance(config.scheduler, ReduceLROnPlateau):
                with warnings.catch_warnings(action="ignore"):  # that no optimizer has stepped
                    module.lr_scheduler_step(config.scheduler, None)
    return rates


def _real_run(workload: Workload, process: Process, name: str, place: str) -> RealRun:
    rates, given = workload.schedule, process.script.steps
    assert isinstance(rates, RatesByStep)
    optimizers: Any = workload.optimizer
    rates.start_at_peak(optimizers if isinstance(optimizers, list) else [optimizers])
    if given:
        rates.highest = (rates.highest + rates.highest[-1:] * given)[:given]
        workload.steps = given
    its: dict[Fact, str] = dict.fromkeys(("batch size", "clipping", "precision"), "the Trainer's")
    return RealRun(
        rates=rates,
        batch_size=stated_batch_size(workload.train),
        accumulation=workload.accumulation,
        clip=workload.clip,
        precision=workload.precision,
        by_epochs=False,
        optimizer_place=place,
        evidence={
            "loop": f"{name}, without its callbacks",
            "length": "as given" if given else "the Trainer's",
            "schedule": "its scheduler, stepped through the run",
            **its,
            "validation": "none given" if workload.val is None else "the Trainer's",
        },
    )


def _note_early_stopping(run: RealRun, callbacks: list[Any], process: Process) -> None:
    if not process.script.steps and any("EarlyStopping" in type(c).__name__ for c in callbacks):
        run.findings.append(assumed_length(run.steps, _STOPS_EARLY))
