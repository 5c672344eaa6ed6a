"""The measurements that the rules use. Each is made once, when a rule first needs it."""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from trainprobe.engine.trainer import Trainer
from trainprobe.errors import ProbeError, WorkloadError
from trainprobe.measure.forward_passes import finite_losses, next_batches, trace_wiring
from trainprobe.measure.layer_trace import Layer, damped_by_layer, layers_of, state_names
from trainprobe.measure.tracing import Wiring
from trainprobe.measure.units import dead_unit_fractions
from trainprobe.probes.diagnose import trial
from trainprobe.probes.diagnose.trial import Array, DiagnosticTrial
from trainprobe.remote import on_ranks
from trainprobe.trials.context import ProbeContext

_SAMPLE_BATCHES = 16


class Evidence:
    """Measures one workload. A measurement that cannot be made raises an error that says why."""

    def __init__(self, context: ProbeContext, steps: int) -> None:
        self.steps, self._context = steps, context
        self.trainer = context.trainer
        #: In the order of the columns of a trial's arrays.
        self.layers = list(on_ranks(layers_of)(self.trainer).values())
        self.unoptimized = [layer for layer in self.layers if not layer.is_optimized]
        #: Why the workload could not be trained at all.
        self.training_error: WorkloadError | None = None
        #: After the baseline trial, by layer: how many weights `eps` damps, and how many had a
        #: gradient.
        self.damped: dict[Layer, tuple[int, int]] = {}
        #: The keys of the optimizers' state for a weight, after that trial.
        self.optimizer_state: set[str] = set()
        self._trials: dict[float, DiagnosticTrial] = {}
        self._dead_at_end: dict[str, float] | Exception = {}
        try:
            self._train_baseline()
        except WorkloadError as error:
            self.training_error = error

    def rewind(self) -> Trainer:
        return self._context.rewind()

    def trial_at(self, lr: float) -> DiagnosticTrial:
        """Return the trial at this learning rate. All have the same start, batches and seed."""
        if self.training_error:
            raise ProbeError("The workload cannot be trained as it is.")
        if lr not in self._trials:
            self._trials[lr] = trial.train(self._context, lr, self.steps)
        return self._trials[lr]

    @property
    def baseline(self) -> DiagnosticTrial:
        """The trial at the baseline's learning rate."""
        run = self.trial_at(self.trainer.rates.baseline)
        if run.diverged and len(run.losses) == 1:
            raise ProbeError("The very first step is not finite.")
        return run

    @property
    def gradients(self) -> dict[Layer, Array]:
        """Each layer's gradient norm at each finite step, and -1 where it had none."""
        if not self.trainer.can.raw_gradients:
            raise ProbeError(
                "The workload takes the optimizer step itself, which hides its raw gradients."
            )
        table = self.baseline.gradients[: -1 if self.baseline.diverged else None]
        return dict(zip(self.layers, table.T, strict=True))

    @cached_property
    def sample(self) -> list[Any]:
        """The first batches that are trained on."""
        if self.trainer.usage.bad_batches and self.training_error:
            raise ProbeError("The workload cannot be trained as it is.")
        return on_ranks(next_batches)(self.rewind(), _SAMPLE_BATCHES)

    @cached_property
    def starting_losses(self) -> Array:
        """The untrained model's loss on several batches, in training mode."""
        if not self.trainer.can.raw_gradients:  # `update` and `step` may use different losses
            return self.baseline.losses[:3]
        batches = self.sample
        return np.array(on_ranks(finite_losses)(self.rewind(), batches))

    @cached_property
    def start(self) -> float:
        return float(self.starting_losses.mean()) if self.starting_losses.size else math.nan

    @property
    def wiring(self) -> Wiring:
        return self._traced[0]

    @cached_property
    def dead_at_start(self) -> dict[str, float]:
        batches = self.sample
        return on_ranks(dead_unit_fractions)(self.rewind(), batches)

    @property
    def dead_at_end(self) -> dict[str, float]:
        if isinstance(self._dead_at_end, Exception):
            raise self._dead_at_end
        return self._dead_at_end

    @property
    def in_order_of_use(self) -> list[Layer]:
        """The layers from input to loss, or in the model's order if it cannot be traced."""
        with suppress(Exception):
            return self._traced[1] or self.layers
        return self.layers

    @cached_property
    def _traced(self) -> tuple[Wiring, list[Layer]]:
        batch = self.sample[0]
        return on_ranks(trace_wiring)(self.rewind(), batch)

    def _train_baseline(self) -> None:
        batches = self.sample
        self.trial_at(self.trainer.rates.baseline)
        self.damped = on_ranks(damped_by_layer)(self.trainer)
        self.optimizer_state = on_ranks(state_names)(self.trainer)
        try:
            self._dead_at_end = on_ranks(dead_unit_fractions)(self.trainer, batches)
        except Exception as error:  # raised later, in the rule that needs it
            self._dead_at_end = error
