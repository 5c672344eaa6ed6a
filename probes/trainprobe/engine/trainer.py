"""The training step."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.engine import devices, divergence, gradients, losses, optimizers
from trainprobe.engine.callback import StepCallback
from trainprobe.engine.capabilities import Capabilities
from trainprobe.engine.data import loaders
from trainprobe.engine.data.batches import copy_to, count_labels, is_finite
from trainprobe.engine.data.counting import ExampleCounter
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.objective import as_scalar, compute_loss
from trainprobe.engine.randomness import derive, for_replica, seed_all, seeded
from trainprobe.engine.ranks import RANKS, shard_of
from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.companions import companions_of
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.usage import Usage
from trainprobe.engine.validation import optimizers_of
from trainprobe.errors import WorkloadError
from trainprobe.learning_rates import LearningRates
from trainprobe.workloads.workload import Workload

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MAX_BAD_BATCHES = 100


class Trainer:
    """Trains a workload in place. The caller holds a `Snapshot` to undo that.

    Each loss is read right after its forward pass. So on a GPU, the backward pass and the update
    still overlap the loading of the next batch, and a NaN loss is always seen before the next step.
    """

    def __init__(
        self,
        workload: Workload,
        device: torch.device,
        seed: int,
        place: Place,
        stream: BatchStream | None = None,
        examples: ExampleCounter | None = None,
    ) -> None:
        self.workload, self.device, self.seed, self.place = workload, device, seed, place
        self.model = workload.model
        self.optimizers = optimizers_of(workload)
        self.rates = LearningRates(self.optimizers)
        self.stream = stream or BatchStream(workload.train, seed)
        self.examples = examples or ExampleCounter.of(self.stream)
        self.scaler = torch.amp.GradScaler(device.type, enabled=workload.precision == "fp16")
        self.usage = Usage()
        self.companions = companions_of(workload, self.optimizers)
        self.hooks = workload.hooks
        self.can = Capabilities.of(workload, self.optimizers, self.parameters)
        self.val_stream = None if workload.val is None else BatchStream(workload.val, seed, "val")
        # Whether a batch with non-finite values, such as a -inf mask, has trained normally.
        self._tolerates_non_finite = False
        self._has_seen_a_loss = False
        self._counters = {self.examples.size: self.examples}

        if not self.hooks.is_script:
            devices.move_all(self.model, self.companions, self.optimizers, device)
        for optimizer in optimizers.schedule_free(self.optimizers):
            optimizer.train()
        # An operation on NaN can break the CUDA context, where on a CPU it only raises.
        self._guards_weights = device.type == "cuda" and not divergence.any_nan(self.parameters)
        # A model already in training mode may keep some layers in evaluation mode on purpose.
        if not self.model.training:
            self.model.train()
        if any(map(nn.parameter.is_lazy, [*self.model.parameters(), *self.model.buffers()])):
            self._materialize()

    @property
    def parameters(self) -> list[Tensor]:
        """The parameters that the optimizers train, without duplicates."""
        return list({id(p): p for group in self.rates.groups for p in group["params"]}.values())

    @property
    def batch_size(self) -> int:
        """The batch size over all ranks, like every size and count that a probe sees."""
        return self.examples.size * RANKS.replicas

    @property
    def rows_per_pass(self) -> int | None:
        rows = loaders.rows_per_pass(self.stream.source)
        return rows and rows * RANKS.replicas

    def count(self, batch: Any) -> int:
        return int((self.workload.count or self.examples)(batch)) * RANKS.replicas

    def on_device(self, batch: Any) -> Any:
        """Copy a batch to the device, so that the step is free to change it."""
        return copy_to(batch, None if self.hooks.is_script else self.device)

    def begin(self, position: int, order: int = 0) -> None:
        """Go to a position in the data, and seed the generators for that position."""
        self.stream.seek(position, order)
        self.hooks.begin()
        seed_all(for_replica(derive(self.seed, "model", position, order)))

    def skip_to(self, position: int) -> None:
        """Load the batches up to a position, so the loader's generators advance as in training."""
        while self.stream.position < position:
            next(self.stream)

    @contextmanager
    def changed(
        self, position: int, reserved: range = range(0), batch_size: int | None = None, **keys: Any
    ) -> Iterator[None]:
        """Within the block, train from `position`, with these keys of the workload replaced.

        A new `train` must give batches of `batch_size`, or else `WrongBatchSize` is raised.
        """
        workload, stream, examples = self.workload, self.stream, self.examples
        before, order, was_reserved = stream.position, stream.order, stream.reserved
        self.workload = replace(workload, **keys)
        try:
            if self.workload.train is not workload.train:
                stream.seek(before, order)  # stops its workers from loading ahead
                self.stream = BatchStream(self.workload.train, self.seed)
            if batch_size := batch_size and RANKS.share_of(batch_size):
                if batch_size not in self._counters:
                    self._counters[batch_size] = examples.resized(self.stream, batch_size)
                self.examples = self._counters[batch_size]
            self.stream.reserved = reserved
            self.begin(position, order)
            yield
        finally:
            if self.stream is not stream:
                self.stream.close()
            self.workload, self.stream, self.examples = workload, stream, examples
            stream.reserved = was_reserved
            self.begin(before, order)

    def snapshot(self, *, parameters: bool = True) -> Snapshot:
        """Save all training state, or without `parameters`, only what a forward pass changes."""
        if not parameters:
            return Snapshot([self.model, *self.companions.modules], "device", parameters=False)
        # Search again, since training may have created new ones.
        companions = companions_of(self.workload, self.optimizers)
        roots = [self.model, *companions.state, *self.optimizers, self.scaler]
        return Snapshot(roots, self.place, shallow=companions.holders)

    def loss(self, batch: Any) -> Tensor:
        """Run one forward pass, at the workload's precision."""
        with nullcontext() if self.hooks.is_script else self.autocast():
            loss: Tensor = self.nan_if_diverged(
                lambda: compute_loss(self.workload, self.on_device(batch))
            )
        return loss

    def nan_if_diverged(self, forward: Callable[[], Any]) -> Any:
        """Call `forward`, and return NaN if it raises because the model has diverged."""
        try:
            with divergence.avoiding_device_asserts() if self._guards_weights else nullcontext():
                return forward()
        except Exception as error:
            # Before any training, such an error is a bug in the workload.
            if self._has_seen_a_loss and divergence.is_divergence_error(error):
                return torch.full((), math.nan, device=self.device)
            raise

    def has_nan_weights(self) -> bool:
        """Return whether the weights hold NaN, on a device where a forward pass is then unsafe."""
        return self._guards_weights and divergence.any_nan(self.parameters)

    def is_empty(self, batch: Any) -> bool:
        """Return whether a batch whose loss was NaN has nothing to learn from."""
        with self.snapshot(parameters=False), torch.enable_grad():
            loss = self.loss(batch)
            if RANKS.count > 1:
                return not RANKS.every(losses.labels_averaged(loss) != 0)
            is_empty = losses.gives_no_gradient(loss, self.parameters)
        self.zero_gradients()
        return is_empty

    def charge_training(self, count: int) -> None:
        """Count examples for backward passes made outside `step`."""
        self.usage.trained_examples += count

    def charge_evaluation(self, count: int) -> None:
        """Count examples for forward passes made outside `step`, in the unit of `self.count`."""
        self.usage.evaluated_examples += count

    def read_loss(self, batch: Any) -> float:
        self.charge_evaluation(self.count(batch))
        return RANKS.mean(float(self.loss(batch).detach()))

    def step(self, lr: float | Sequence[float], callback: StepCallback | None = None) -> float:
        """Take one optimizer step at this learning rate, and return the loss from before it.

        A batch that holds NaN or has nothing to learn from is replaced by the next, and so is one
        whose gradients overflow in fp16. So each call is exactly one step.
        """
        callback = callback or StepCallback()
        self.rates.set(lr)
        self.usage.steps += 1
        for _ in range(gradients.MAX_OVERFLOWS):
            batches, loss = self._next_loss(callback)
            if not batches or self._apply(batches, callback) or not math.isfinite(loss):
                break
        else:
            loss = math.nan
        callback.after_update()
        self.zero_gradients()
        return loss

    def step_on(self, batches: list[Any], lr: float) -> None:
        """Take one optimizer step on the mean gradient of these batches."""
        self.rates.set(lr)
        self.usage.steps += 1
        for _ in range(gradients.MAX_OVERFLOWS):
            self.backward(batches)
            if self._apply(batches, StepCallback()):
                return

    def next_batch(self) -> Any:
        """Return the next batch, skipping any whose non-finite values would spoil training."""
        for _ in range(_MAX_BAD_BATCHES):
            batch = next(self.stream)
            if self.stream.ran_out:
                self.usage.ran_out_after = self.stream.length
            is_clean = self._tolerates_non_finite or RANKS.every(is_finite(batch))
            if is_clean or self._trains_anyway(batch):
                return batch
            self.usage.bad_batches.add(self.stream.position - 1)
        raise WorkloadError(
            f"{_MAX_BAD_BATCHES} batches in a row held NaN or infinity, and each made the loss or "
            "its gradient non-finite. Clean or mask those values in `train`."
        )

    def backward(self, batches: list[Any], callback: StepCallback | None = None) -> float | None:
        """Accumulate the gradients of these batches as if they were one, at the scaler's scale.

        Returns their combined loss, or `None` if they have nothing to learn from.
        """
        self.zero_gradients()
        self.usage.trained_examples += sum(map(self.count, batches))
        # A batch's weight is known only after its forward pass, so scale by the first batch's
        # weight, and correct the gradients at the end.
        unit = total = weighted = 0.0
        for index, batch in enumerate(batches, start=1):
            if callback and index == len(batches):
                callback.before_forward(batch)
            loss = self.loss(batch)
            if (value := losses.read_value(loss, self.scaler, self.parameters)) is None:
                continue
            if math.isnan(value):
                return value
            if not loss.requires_grad:
                raise WorkloadError(
                    "The loss depends on no trainable parameter. Look for .detach(), no_grad() or "
                    "argmax on the way to it, and for a model that is wholly frozen."
                )
            if weight := self._weight(batch, loss) if len(batches) > 1 else 1:
                unit = unit or weight * len(batches)
                self.scaler.scale(loss if weight == unit else loss * (weight / unit)).backward()
                total, weighted = total + weight, weighted + weight * value
        if total != unit:
            for gradient in gradients.gradients_of(self.parameters):
                gradient.mul_(unit / total)
        return weighted / total if total else None

    def first_val_batches(self, count: int) -> list[Any]:
        """Return the same first validation batches on every call, up to one pass of them."""
        batches = list(self.val_stream.peek(count, 0)) if self.val_stream else []
        return batches[: min(RANKS.gather(len(batches)))]

    def full_val(self) -> Iterable[Any]:
        """Return `val`; or, if that is an iterator, a new one that starts at its first batch."""
        assert self.val_stream
        if not isinstance(self.val_stream.source, Iterator):
            return self.val_stream.source
        return (copy_to(batch, None) for batch in self.val_stream.peek(sys.maxsize, 0))

    def autocast(self) -> AbstractContextManager[Any]:
        dtype = _HALF.get(self.workload.precision)
        return torch.autocast(self.device.type, dtype) if dtype else nullcontext()

    def zero_gradients(self) -> None:
        for optimizer in self.optimizers:
            # Checking is far quicker than calling `zero_grad`.
            if any(p.grad is not None for group in optimizer.param_groups for p in group["params"]):
                optimizer.zero_grad(set_to_none=True)

    def _next_loss(self, callback: StepCallback) -> tuple[list[Any], float]:
        """Train on the next batches that give a loss, and return them with that loss.

        The list is empty if the caller has no update left to apply.
        """
        empty: list[int] = []
        for _ in range(_MAX_BAD_BATCHES):
            batches = [self.next_batch() for _ in range(self.workload.accumulation)]
            if self.has_nan_weights():
                callback.before_forward(batches[0])
                return [], math.nan
            if self.workload.update is None:
                self.hooks.before_batches(len(batches))
                loss = self.backward(batches, callback)
            else:
                callback.before_forward(batches[0])
                loss = self._call_update(batches[0])
            if loss is not None:
                self.usage.empty_batches.update(empty)
                self._has_seen_a_loss = True
                has_diverged = math.isnan(loss) and not gradients.gradients_of(self.parameters)
                return [] if self.workload.update or has_diverged else batches, loss
            empty += range(self.stream.position - len(batches), self.stream.position)
        if self._has_seen_a_loss:  # a step may return None for the NaN of a diverged model
            return [], math.nan
        raise WorkloadError(
            f"The first {len(empty)} batches gave no loss to learn from: every label was masked, "
            "or the step returned None. Check the labels, and that truncation leaves some."
        )

    def _weight(self, batch: Any, loss: Tensor) -> float:
        """Return a batch's weight in an accumulated step: the count that its loss averages over."""
        if RANKS.count > 1:  # gradients are averaged, so every rank must scale them alike
            return RANKS.mean(losses.labels_averaged(loss) or self.count(batch))
        if self.workload.count is None:
            labels = losses.labels_averaged(loss)
            if labels is not None or (labels := count_labels(batch)) is not None:
                return labels
        return self.count(batch)

    def _apply(self, batches: list[Any], callback: StepCallback) -> bool:
        """Update the weights and return True, unless the scaler finds an overflow."""
        if self.scaler.is_enabled():
            scale = self.scaler.get_scale()
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            self.scaler.update()
            if self.scaler.get_scale() < scale:
                return False
        callback.after_backward()
        self.hooks.before_update(self.model)
        self._clip()
        for optimizer in self.optimizers:
            optimizers.step(optimizer, lambda: self._closure(batches))
        self.hooks.after_update(self.model)
        return True

    def _closure(self, batches: list[Any]) -> Tensor:
        if self.scaler.is_enabled():
            raise WorkloadError("fp16 cannot scale an optimizer's closure. Use bf16 or fp32.")
        with torch.enable_grad():
            loss = self.backward(batches)
        self._clip()
        return torch.tensor(math.nan if loss is None else loss)

    def _clip(self) -> None:
        if self.workload.clip is not None:
            gradients.clip(self.parameters, self.workload.clip)

    def _call_update(self, batch: Any) -> float | None:
        def update() -> Tensor:
            assert self.workload.update is not None
            loss = self.workload.update(self.model, self.on_device(batch))
            if isinstance(loss, int | float):
                return torch.tensor(float(loss), dtype=torch.float64)
            return as_scalar(loss, "`update`").detach()

        self.usage.trained_examples += self.count(batch)
        loss = RANKS.mean(float(self.nan_if_diverged(update)))
        return None if math.isnan(loss) and not RANKS.every(count_labels(batch) != 0) else loss

    def _trains_anyway(self, batch: Any) -> bool:
        """Try a batch with non-finite values, undo it, and return whether it trained normally."""
        with self.snapshot(parameters=self.workload.update is not None):
            if self.workload.update is not None:
                loss, reached = self._call_update(batch), self.parameters
            else:
                loss, reached = self.backward([batch]), gradients.gradients_of(self.parameters)
            has_loss = loss is not None and math.isfinite(loss)
            is_normal = has_loss and is_finite([*map(shard_of, reached)])
            self._tolerates_non_finite = RANKS.every(is_normal)
        return self._tolerates_non_finite

    def _materialize(self) -> None:
        """Initialise lazy modules now, so that every trial starts from the same weights."""
        modes = [(module, module.training) for module in self.model.modules()]
        with seeded(derive(self.seed, "lazy")):
            if self.workload.update is not None:
                self.step(0.0)
            else:
                with torch.no_grad():
                    self.model.eval()
                    self.loss(next(self.stream))
        for module, training in modes:
            module.training = training
        self.stream.seek(0)
