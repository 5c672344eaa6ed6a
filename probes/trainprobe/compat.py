"""A replacement for torch-lr-finder's `LRFinder`: change the import, and the script runs."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import nn
from torch.optim import Optimizer

from trainprobe.engine.data.batches import BatchAxis, copy_to
from trainprobe.engine.data.counting import ExampleCounter
from trainprobe.engine.data.loaders import empty_data_message
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.devices import choose_device
from trainprobe.engine.evaluation import Evaluation
from trainprobe.engine.randomness import RandomState
from trainprobe.engine.start import snapshot_user_objects
from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.trainer import Trainer
from trainprobe.engine.validation import validate
from trainprobe.errors import OptionError, WorkloadError
from trainprobe.measure.temperature import model_has_thermometer, thermometer_for
from trainprobe.workloads.workload import as_workload

__all__ = ["DataLoaderIter", "LRFinder", "TrainDataLoaderIter", "ValDataLoaderIter"]


class _TooFewPoints(OptionError, RuntimeError):
    """Also a `RuntimeError`, because that is what torch-lr-finder raises."""


class DataLoaderIter:
    """Iterates once over a loader, as (inputs, labels) pairs. `iter()` starts a new pass.

    Args:
        data_loader: Any iterable of batches.

    Example:
        >>> class ByName(DataLoaderIter):
        ...     def inputs_labels_from_batch(self, batch_data):
        ...         return batch_data["x"], batch_data["y"]
        >>> list(ByName([{"x": 1, "y": 2}]))
        [(1, 2)]
    """

    def __init__(self, data_loader: Iterable[Any]) -> None:
        self.data_loader = data_loader
        self._batches: Iterator[Any] | None = None

    @property
    def dataset(self) -> Any:
        """The loader's data set."""
        return self.data_loader.dataset  # type: ignore[attr-defined]

    def inputs_labels_from_batch(self, batch_data: Any) -> tuple[Any, Any]:
        """Split a batch. Override this for batches that are not (inputs, labels, ...).

        Args:
            batch_data: One batch from the loader.

        Returns:
            The model's input, and the criterion's target.

        Raises:
            WorkloadError: If the batch is not a list or tuple of at least two items.
        """
        if not isinstance(batch_data, list | tuple) or len(batch_data) < 2:
            raise WorkloadError(
                f"A batch is a {type(batch_data).__name__}, not (inputs, labels). Subclass "
                f"{type(self).__name__} and override `inputs_labels_from_batch`."
            )
        return batch_data[0], batch_data[1]

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        self._batches = None
        return self

    def __next__(self) -> tuple[Any, Any]:
        if self._batches is None:
            self._batches = iter(self.data_loader)
        return self.inputs_labels_from_batch(next(self._batches))


class TrainDataLoaderIter(DataLoaderIter):
    """A `DataLoaderIter` over the training data.

    Args:
        data_loader: Any iterable of batches.
        auto_reset: Whether `next()` restarts the loader when it ends.

    Example:
        >>> pairs = TrainDataLoaderIter([(1, 2)])
        >>> next(pairs), next(pairs)
        ((1, 2), (1, 2))
    """

    def __init__(self, data_loader: Iterable[Any], auto_reset: bool = True) -> None:
        super().__init__(data_loader)
        self.auto_reset = auto_reset

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return map(self.inputs_labels_from_batch, self.data_loader)

    def __next__(self) -> tuple[Any, Any]:
        try:
            return super().__next__()
        except StopIteration:
            if not self.auto_reset:
                raise
        self._batches = None
        return super().__next__()


class ValDataLoaderIter(DataLoaderIter):
    """A `DataLoaderIter` over the validation data, all of which is evaluated after each step.

    Args:
        data_loader: Any iterable of batches.

    Example:
        >>> list(ValDataLoaderIter([(1, 2, "ignored")]))
        [(1, 2)]
    """


class _GloballySeededStream(BatchStream):
    """Loads batches with the script's global seed, so they are shuffled as in torch-lr-finder."""

    def _load(self) -> Any:
        assert isinstance(self.source, TrainDataLoaderIter)
        if (batch := next(self.source, None)) is None:
            raise WorkloadError(empty_data_message(self.source.data_loader, "train_loader"))
        return batch


class LRFinder:
    """The learning rate range test, with torch-lr-finder's interface, smoothing and stop rule.

    A subclass may override `_train_batch`, `_validate` and `_move_to_device`.

    Args:
        model: The model to train.
        optimizer: Its optimizer.
        criterion: The loss, called as `criterion(model(inputs), labels)`.
        device: Where to train. The default is the model's device.
        memory_cache: Whether to save the initial state in memory, or else in a temporary file.
        cache_dir: Unused, because the temporary file has no name.
        amp_backend: `"torch"` for mixed precision, or `None`.
        amp_config: The arguments of `torch.autocast`, which decide between bf16 and fp16.
        grad_scaler: Unused, because training in fp16 makes a scaler of its own.

    Attributes:
        history: The last test's `"lr"` and smoothed `"loss"`, with an item for each step.
        best_loss: The lowest of those losses.

    Example:
        >>> import torch
        >>> model = nn.Linear(2, 1)
        >>> finder = LRFinder(model, torch.optim.SGD(model.parameters(), 1e-4), nn.MSELoss())
        >>> finder.range_test([(torch.ones(4, 2), torch.ones(4, 1))], end_lr=0.01, num_iter=3)
        >>> [round(lr, 4) for lr in finder.history["lr"]]
        [0.0001, 0.001, 0.01]
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        criterion: Any,
        device: Any = None,
        memory_cache: bool = True,
        cache_dir: str | None = None,
        amp_backend: str | None = None,
        amp_config: dict[str, Any] | None = None,
        grad_scaler: Any = None,
    ) -> None:
        if amp_backend not in (None, "torch"):
            raise OptionError(f'`amp_backend` cannot be {amp_backend!r}. Use "torch", or None.')
        self.model, self.optimizer, self.criterion = model, optimizer, criterion
        self.model_device = next(model.parameters()).device
        self.device = device or self.model_device
        # A subclass's `_train_batch` may read these.
        self.amp_backend, self.amp_config, self.grad_scaler = amp_backend, amp_config, grad_scaler
        self.memory_cache, self.cache_dir = memory_cache, cache_dir
        self.history: dict[str, list[float]] = {"lr": [], "loss": []}
        self.best_loss: float | None = None
        self._place: Place = "memory" if memory_cache else "disk"
        self._precision = _precision(amp_config or {}) if amp_backend else "fp32"
        self._initial_state = Snapshot([model, optimizer], self._place)

    def reset(self) -> None:
        """Restore the model and the optimizer to their state when the finder was created."""
        generators = RandomState.capture()
        self._initial_state.restore()
        generators.restore()

    def range_test(
        self,
        train_loader: Any,
        val_loader: Any = None,
        start_lr: float | list[float] | None = None,
        end_lr: float = 10,
        num_iter: int = 100,
        step_mode: str = "exp",
        smooth_f: float = 0.05,
        diverge_th: float = 5,
        accumulation_steps: int = 1,
        non_blocking_transfer: bool = True,
    ) -> None:
        """Train at a rising learning rate, fill `history`, and restore the model and optimizer.

        Args:
            train_loader: Any iterable of batches, or a `TrainDataLoaderIter`.
            val_loader: If given, its loss after each step is recorded, not the training loss.
            start_lr: The first learning rate, or one for each parameter group. The default is the
                optimizer's.
            end_lr: The last learning rate, for every group.
            num_iter: The number of optimizer steps.
            step_mode: How the learning rate rises: `"exp"` or `"linear"`.
            smooth_f: The newest loss's weight in the moving average. 0 turns smoothing off.
            diverge_th: The test stops when the loss exceeds this multiple of the best loss.
            accumulation_steps: The number of batches in one optimizer step.
            non_blocking_transfer: Passed on to `_train_batch` and `_validate`.

        Raises:
            OptionError: If an argument is out of range.
        """
        if not 0 <= smooth_f < 1:
            raise OptionError(f"`smooth_f` cannot be {smooth_f}: it should be in [0, 1).")
        train = _wrapped(train_loader, TrainDataLoaderIter)
        val = None if val_loader is None else _wrapped(val_loader, ValDataLoaderIter)
        criterion = self.criterion
        overrides_move = type(self)._move_to_device is not LRFinder._move_to_device

        def step(model: nn.Module, batch: tuple[Any, Any]) -> Any:
            inputs, labels = self._move_to_device(*batch) if overrides_move else batch
            return criterion(model(inputs), labels)

        workload = as_workload(
            {"model": self.model, "optimizer": self.optimizer, "train": train, "step": step}
            | {"accumulation": accumulation_steps, "precision": self._precision}
        )
        validate(workload)
        with snapshot_user_objects(workload, self._place):
            device = choose_device(str(self.device), self.model)
            by_first_tensor = ExampleCounter(size=1, axes=(BatchAxis("tensor"),))
            trainer = Trainer(
                workload, device, 0, self._place, _GloballySeededStream(train, 0), by_first_tensor
            )
            self._trainer, self._evaluation = trainer, Evaluation(trainer)
            self.model.train()
            starts = (
                trainer.rates.per_group(trainer.rates.baseline) if start_lr is None else start_lr
            )
            lrs = _rising_lrs(starts, len(trainer.rates.groups), end_lr, num_iter, step_mode)

            def measure() -> float:
                blocking = {"non_blocking_transfer": non_blocking_transfer}
                loss = self._train_batch(train, accumulation_steps, **blocking)
                return float(loss if val is None else self._validate(val, **blocking))

            self._sweep(lrs, measure, smooth_f, diverge_th)

    def plot(
        self,
        skip_start: int = 10,
        skip_end: int = 5,
        log_lr: bool = True,
        show_lr: float | None = None,
        ax: Any = None,
        suggest_lr: bool = True,
    ) -> Any:
        """Plot the loss against the learning rate, with matplotlib.

        Args:
            skip_start: How many points to leave out at the start.
            skip_end: How many points to leave out at the end.
            log_lr: Whether the learning rate's axis is logarithmic.
            show_lr: A learning rate to mark with a vertical line.
            ax: The axes to draw on. Without them, a new figure is made and shown.
            suggest_lr: Whether to mark and return the point where the loss falls fastest.

        Returns:
            The axes. With `suggest_lr`, a pair of the axes and the suggested learning rate.

        Raises:
            OptionError: If matplotlib is missing, or too few points are left to suggest from.
        """
        if skip_start < 0 or skip_end < 0:
            raise OptionError("`skip_start` and `skip_end` cannot be negative.")
        kept = slice(skip_start, max(0, len(self.history["lr"]) - skip_end))
        lrs, losses = self.history["lr"][kept], self.history["loss"][kept]
        if suggest_lr and len(lrs) < 2:
            raise _TooFewPoints("Need at least 2 points. Run `range_test` first, or skip fewer.")
        axes = ax or _pyplot().subplots()[1]
        axes.plot(lrs, losses)
        axes.set(xlabel="Learning rate", ylabel="Loss", xscale="log" if log_lr else "linear")
        if "apt" in self.history:
            second = axes.twinx()
            second.plot(lrs, self.history["apt"][kept], color="tab:orange")
            second.set_ylabel("APT")
        if show_lr is not None:
            axes.axvline(show_lr, color="red")
        if suggest_lr:
            steepest = int(np.nanargmin(np.gradient(losses)))
            axes.scatter(lrs[steepest], losses[steepest], c="red", zorder=3, label="steepest")
            axes.legend()
            print(f"Steepest at {lrs[steepest]:.2e}. tp.LrSearch() tests a learning rate.")
        if ax is None:
            _pyplot().show()
        return (axes, lrs[steepest]) if suggest_lr else axes

    def _train_batch(
        self, train_iter: Any, accumulation_steps: int, non_blocking_transfer: bool = True
    ) -> float:
        """Take one optimizer step at the groups' current learning rates, and return its loss."""
        lrs = [float(group["lr"]) for group in self._trainer.rates.groups]
        return self._trainer.step(lrs, self._thermometer)

    def _validate(self, val_iter: Any, non_blocking_transfer: bool = True) -> float:
        return self._evaluation.mean_loss(val_iter)

    def _move_to_device(self, inputs: Any, labels: Any, non_blocking: bool = True) -> Any:
        return copy_to((inputs, labels), self._trainer.device)

    def _sweep(
        self, lrs: list[list[float]], measure: Callable[[], float], smooth: float, limit: float
    ) -> None:
        # An overridden `_train_batch` may never call the thermometer.
        is_plain = type(self)._train_batch is LRFinder._train_batch
        has_thermometer = is_plain and model_has_thermometer(self.model)
        thermometer = thermometer_for(self._trainer) if has_thermometer else None
        self._thermometer = thermometer
        self.history = {"lr": [], "loss": []} | ({"apt": []} if thermometer else {})
        losses, self.best_loss = self.history["loss"], None
        for group_lrs in lrs:
            self._trainer.rates.set(group_lrs)
            loss = measure()
            losses.append(smooth * loss + (1 - smooth) * losses[-1] if losses and smooth else loss)
            self.history["lr"].append(group_lrs[0])
            if thermometer:
                self.history["apt"].append(thermometer.overall)
            best = self.best_loss = (
                losses[0] if self.best_loss is None else min(self.best_loss, losses[-1])
            )
            # For a positive loss this is `loss > limit * best`.
            if not math.isfinite(losses[-1]) or losses[-1] - best > (limit - 1) * abs(best):
                break


def _wrapped(loader: Any, kind: type[DataLoaderIter]) -> DataLoaderIter:
    return loader if isinstance(loader, kind) else kind(loader)


def _rising_lrs(starts: Any, groups: int, end: float, steps: int, mode: str) -> list[list[float]]:
    if mode.lower() not in ("exp", "linear"):
        raise OptionError(f'`step_mode` cannot be {mode!r}: it should be "exp" or "linear".')
    if steps < 2:
        raise OptionError(f"`num_iter` cannot be {steps}: it should be 2 or more.")
    starts = starts if isinstance(starts, list) else [starts] * groups
    if len(starts) != groups or min(starts) <= 0:
        raise OptionError(
            f"`start_lr` must be a learning rate above 0, or a list of one for each of the "
            f"{groups} parameter groups."
        )
    space = np.geomspace if mode.lower() == "exp" else np.linspace
    return [[float(lr) for lr in row] for row in space(starts, end, steps)]


def _precision(config: dict[str, Any]) -> str:
    default = "bfloat16" if config.get("device_type") == "cpu" else "float16"
    half = "bf16" if str(config.get("dtype") or default).endswith("bfloat16") else "fp16"
    return half if config.get("enabled", True) else "fp32"


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise OptionError("`plot` needs matplotlib: pip install matplotlib.") from None
    return pyplot
