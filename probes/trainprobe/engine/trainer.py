"""The training step."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from trainprobe.engine import devices
from trainprobe.engine.data.batches import copy_to, count_examples, is_finite
from trainprobe.engine.data.stream import BatchStream
from trainprobe.engine.objective import as_scalar, compute_loss
from trainprobe.engine.randomness import derive, seed_all, seeded
from trainprobe.engine.state.backup import Place
from trainprobe.engine.state.snapshot import Snapshot
from trainprobe.engine.usage import Usage
from trainprobe.engine.validation import companions_of, optimizers_of
from trainprobe.errors import WorkloadError
from trainprobe.rates import Rates
from trainprobe.workloads.workload import Workload

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Halving this often takes a scaler from its start to far below 1.
_MOST_OVERFLOWS = 40
_MOST_BAD_BATCHES = 100


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a way of training allows. A workload's own `update` hides most of a step."""

    raw_gradients: bool
    accumulation: bool
    #: Whether the loss can be had without a training step.
    evaluation: bool


class StepCallback:
    """Looks on at a step. Override what you need."""

    def before_forward(self, batch: Any) -> None:
        """Before the step's last forward pass."""

    def after_backward(self) -> None:
        """The gradients are whole, unscaled and not yet clipped."""

    def after_update(self) -> None:
        """The weights have changed. A step that the scaler skips never gets here."""


class Trainer:
    """Trains a workload in place. Whoever makes one holds a `Snapshot` to undo that."""

    def __init__(
        self,
        workload: Workload,
        device: torch.device,
        seed: int,
        place: Place,
        stream: BatchStream | None = None,
    ) -> None:
        self.workload, self.device, self.seed, self.place = workload, device, seed, place
        self.model = workload.model
        self.optimizers = optimizers_of(workload)
        self.rates = Rates(self.optimizers)
        self.stream = stream or BatchStream(workload.train, seed)
        self.scaler = torch.amp.GradScaler(device.type, enabled=workload.precision == "fp16")
        self.usage = Usage()
        self.companions = companions_of(workload)
        is_open = workload.update is None
        self.can = Capabilities(
            raw_gradients=is_open,
            accumulation=is_open,
            evaluation=is_open or workload.loss is not None or workload.step is not None,
        )
        self._val = None if workload.val is None else BatchStream(workload.val, seed, "val")
        # Whether a batch with non-finite values has trained well, as one with a -inf mask does.
        self._tolerates_non_finite = False

        devices.move(self.model, self.optimizers, device)
        for module in self.companions:
            devices.move(module, self.optimizers, device)
        # A model that is training already may keep some layers in evaluation mode on purpose.
        if not self.model.training:
            self.model.train()
        if any(map(nn.parameter.is_lazy, self.model.state_dict(keep_vars=True).values())):
            self._materialize()

    @property
    def parameters(self) -> list[Tensor]:
        """What the optimizers train, each once."""
        return list({id(p): p for group in self.rates.groups for p in group["params"]}.values())

    def count(self, batch: Any) -> int:
        return int((self.workload.count or count_examples)(batch))

    def begin(self, position: int, order: int = 0) -> None:
        """Go to a place in the data, with the random draws that belong to that place."""
        self.stream.seek(position, order)
        seed_all(derive(self.seed, "model", position, order))

    def skip_to(self, position: int) -> None:
        """Load the batches up to there, which leaves the loader's generators as training would."""
        while self.stream.position < position:
            next(self.stream)

    @contextmanager
    def changed(self, position: int, reserved: range = range(0), **keys: Any) -> Iterator[None]:
        """Train from this place in the data, with these keys of the workload replaced."""
        workload, stream = self.workload, self.stream
        before, order, was_reserved = stream.position, stream.order, stream.reserved
        self.workload = replace(workload, **keys)
        try:
            if self.workload.train is not workload.train:
                stream.seek(before, order)  # or its idle workers would go on loading
                self.stream = BatchStream(self.workload.train, self.seed)
            self.stream.reserved = reserved
            self.begin(position, order)
            yield
        finally:
            if self.stream is not stream:
                self.stream.close()
            self.workload, self.stream, stream.reserved = workload, stream, was_reserved
            self.begin(before, order)

    def snapshot(self, *, parameters: bool = True) -> Snapshot:
        """All training state; or, without `parameters`, only what a forward pass can change."""
        if parameters:
            return Snapshot(
                [self.model, *self.companions, *self.optimizers, self.scaler], self.place
            )
        return Snapshot([self.model, *self.companions], "memory", parameters=False)

    def loss(self, batch: Any) -> Tensor:
        """One forward pass, at the workload's precision."""
        with self.autocast():
            return compute_loss(self.workload, copy_to(batch, self.device))

    def charge_training(self, count: int) -> None:
        """For backward passes made outside a step."""
        self.usage.trained_examples += count

    def charge_evaluation(self, count: int) -> None:
        """For forward passes made outside a step. `count` is in the unit of `self.count`."""
        self.usage.evaluated_examples += count

    def read_loss(self, batch: Any) -> float:
        self.charge_evaluation(self.count(batch))
        return float(self.loss(batch).detach())

    def step(self, rate: float | Sequence[float], callback: StepCallback | None = None) -> Tensor:
        """Take one optimizer step at this rate, and give the loss from before it.

        The loss stays on the device. Batches that hold NaN, and steps that the scaler skips, are
        replaced by the next ones, so each call is exactly one step at one rate.
        """
        callback = callback or StepCallback()
        self.rates.set(rate)
        self.usage.steps += 1
        for _ in range(_MOST_OVERFLOWS):
            batches = [self.next_batch() for _ in range(self.workload.accumulation)]
            if self.workload.update is not None:
                callback.before_forward(batches[0])
                loss = self._own_update(batches[0])
                break
            loss = self.backward(batches, callback)
            if self._apply(batches, callback) or not loss.isfinite():
                break
        else:
            loss = torch.tensor(math.nan)
        callback.after_update()
        self.zero_gradients()
        return loss

    def step_on(self, batches: list[Any], rate: float) -> None:
        """Take one optimizer step on the mean gradient of these batches."""
        self.rates.set(rate)
        self.usage.steps += 1
        for _ in range(_MOST_OVERFLOWS):
            self.backward(batches)
            if self._apply(batches, StepCallback()):
                return

    def next_batch(self) -> Any:
        """The next batch that can be trained on."""
        for _ in range(_MOST_BAD_BATCHES):
            batch = next(self.stream)
            if self.stream.ran_out:
                self.usage.ran_out_after = self.stream.length
            if self._tolerates_non_finite or is_finite(batch) or self._trains_anyway(batch):
                return batch
            self.usage.bad_batches.add(self.stream.position - 1)
        raise WorkloadError(
            f"{_MOST_BAD_BATCHES} batches in a row held NaN or infinity, and each made the loss or "
            "its gradient non-finite. Clean or mask those values in `train`."
        )

    def backward(self, batches: list[Any], callback: StepCallback | None = None) -> Tensor:
        """Set the gradients to those of the batches' mean loss, times the scaler's scale."""
        self.zero_gradients()
        counts = [self.count(batch) for batch in batches]
        self.usage.trained_examples += sum(counts)
        parts = []
        for index, (batch, count) in enumerate(zip(batches, counts, strict=True), start=1):
            if callback and index == len(batches):
                callback.before_forward(batch)
            loss = self.loss(batch)
            if not loss.requires_grad:
                raise WorkloadError(
                    "The loss depends on no trainable parameter. Look for .detach(), no_grad() or "
                    "argmax on the way to it, and for a model that is wholly frozen."
                )
            if len(batches) > 1:
                loss = loss * (count / max(1, sum(counts)))
            self.scaler.scale(loss).backward()
            parts.append(loss.detach())
        return parts[0] if len(parts) == 1 else torch.stack(parts).sum()

    def first_of_val(self, count: int) -> list[Any]:
        """The same validation batches on every call; fewer if one pass has fewer."""
        return list(self._val.peek(count, 0)) if self._val else []

    def autocast(self) -> AbstractContextManager[Any]:
        dtype = _HALF.get(self.workload.precision)
        return torch.autocast(self.device.type, dtype) if dtype else nullcontext()

    def zero_gradients(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=True)

    def _apply(self, batches: list[Any], callback: StepCallback) -> bool:
        """Update the weights from the gradients, unless the scaler finds that they overflowed."""
        if self.scaler.is_enabled():
            scale = self.scaler.get_scale()
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            self.scaler.update()
            if self.scaler.get_scale() < scale:
                return False
        callback.after_backward()
        self._clip()
        for optimizer in self.optimizers:
            try:
                optimizer.step()
            except (TypeError, ValueError, AssertionError, RuntimeError) as error:
                # No flag says that an optimizer needs a closure; those that do say so like this.
                if "closure" not in str(error).lower():
                    raise
                optimizer.step(lambda: self._closure(batches))  # type: ignore[arg-type,return-value]
        return True

    def _closure(self, batches: list[Any]) -> Tensor:
        if self.scaler.is_enabled():
            raise WorkloadError("fp16 cannot scale an optimizer's closure. Use bf16 or fp32.")
        with torch.enable_grad():
            loss = self.backward(batches)
        self._clip()
        return loss

    def _clip(self) -> None:
        if self.workload.clip is None:
            return
        gradients = []
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()
                gradients.append(parameter.grad.values())
            elif parameter.grad is not None:
                gradients.append(parameter.grad)
        norm = nn.utils.get_total_norm(gradients)
        factor = (self.workload.clip / (norm + 1e-6)).clamp(max=1.0)
        for gradient in gradients:
            gradient.mul_(factor.to(gradient.device))

    def _own_update(self, batch: Any) -> Tensor:
        assert self.workload.update is not None
        self.usage.trained_examples += self.count(batch)
        loss = self.workload.update(self.model, copy_to(batch, self.device))
        if isinstance(loss, int | float):
            return torch.tensor(float(loss), dtype=torch.float64)
        return as_scalar(loss, "`update`").detach()

    def _trains_anyway(self, batch: Any) -> bool:
        """Try a batch that holds non-finite values, and undo whatever it did."""
        with self.snapshot(parameters=self.workload.update is not None):
            if self.workload.update is not None:
                outcome = [self._own_update(batch), self.parameters]
            else:
                outcome = [self.backward([batch]), [p.grad for p in self.parameters]]
            self._tolerates_non_finite = is_finite(outcome)
        return self._tolerates_non_finite

    def _materialize(self) -> None:
        """Lazy modules get their weights now, so that every trial starts from the same ones."""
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
