"""What the rules may ask about a workload. Each thing is measured once, when first asked for."""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainprobe.engine.trainer import Trainer
from trainprobe.errors import ProbeError, WorkloadError
from trainprobe.measure.second_moment import SecondMoments
from trainprobe.probes.diagnose import trial
from trainprobe.probes.diagnose.tracing import Wiring, traced_loss
from trainprobe.probes.diagnose.trial import Array, Trial
from trainprobe.probes.diagnose.units import dead_shares
from trainprobe.stats.layers import layer_names
from trainprobe.trials.context import ProbeContext

_SAMPLE_BATCHES = 16


class Evidence:
    """A measurement that cannot be made raises an error that says why."""

    def __init__(self, context: ProbeContext, steps: int) -> None:
        self.steps, self._context = steps, context
        self.trainer = trainer = context.trainer
        optimized = set(trainer.parameters)
        names = layer_names(trainer.model, trainer.parameters)
        #: Whatever asks for a gradient, in the order of a trial's columns.
        self.layers = {p: name for p, name in names.items() if p.requires_grad}
        self.strays = [p for p in self.layers if p not in optimized]
        #: Why the workload could not be trained at all.
        self.refusal: WorkloadError | None = None
        #: After the run at the workload's own rate: by layer, the weights damped and touched.
        self.damped: dict[Tensor, tuple[int, int]] = {}
        #: And the names of what the optimizers then keep for a weight.
        self.optimizer_state: set[str] = set()
        self._trials: dict[float, Trial] = {}
        self._dead_at_end: dict[str, float] | Exception = {}
        try:
            self._train_as_given()
        except WorkloadError as error:
            self.refusal = error

    def rewound(self) -> Trainer:
        return self._context.rewind()

    def trial_at(self, rate: float) -> Trial:
        """Every trial has the same start, batches and random draws."""
        if self.refusal:
            raise ProbeError("The workload cannot be trained as it is.")
        if rate not in self._trials:
            layers = list(self.layers)
            self._trials[rate] = trial.train(self._context, layers, rate, self.steps)
        return self._trials[rate]

    @property
    def own(self) -> Trial:
        """The run at the workload's own rate."""
        run = self.trial_at(self.trainer.rates.own)
        if run.broke and len(run.losses) == 1:
            raise ProbeError("The very first step is not finite.")
        return run

    @property
    def gradients(self) -> dict[Tensor, Array]:
        """Each layer's gradient norm at each finite step, and -1 where it had none."""
        if not self.trainer.can.raw_gradients:
            raise ProbeError("The training takes its own step, which hides its raw gradients.")
        table = self.own.gradients[: -1 if self.own.broke else None]
        return dict(zip(self.layers, table.T, strict=True))

    @cached_property
    def sample(self) -> list[Any]:
        """The first batches that are trained on."""
        if self.trainer.usage.bad_batches and self.refusal:
            raise ProbeError("The workload cannot be trained as it is.")
        trainer = self.rewound()
        return [trainer.next_batch() for _ in range(_SAMPLE_BATCHES)]

    @cached_property
    def starting_losses(self) -> Array:
        """The untrained model's loss on several batches, in training mode."""
        if not self.trainer.can.raw_gradients:  # `update` may have another loss than `step` has
            return self.own.losses[:3]
        batches, trainer = self.sample, self.rewound()
        with torch.no_grad():
            losses = list(map(trainer.read_loss, batches))
        return np.array([loss for loss in losses if math.isfinite(loss)])

    @cached_property
    def start(self) -> float:
        return float(self.starting_losses.mean()) if self.starting_losses.size else math.nan

    @cached_property
    def wiring(self) -> Wiring:
        batch, wiring = self.sample[0], Wiring(set(self.trainer.model.parameters()))
        traced_loss(self.rewound(), batch, wiring)
        return wiring

    @cached_property
    def dead_at_start(self) -> dict[str, float]:
        batches = self.sample
        return dead_shares(self.rewound(), batches)

    @property
    def dead_at_end(self) -> dict[str, float]:
        if isinstance(self._dead_at_end, Exception):
            raise self._dead_at_end
        return self._dead_at_end

    @property
    def in_order_of_use(self) -> list[Tensor]:
        """The layers from input to loss; in the model's own order if it cannot be traced."""
        with suppress(Exception):
            if used := [p for p in self.wiring.used if p in self.layers]:
                return used
        return list(self.layers)

    def _train_as_given(self) -> None:
        batches = self.sample
        self.trial_at(self.trainer.rates.own)
        moments = SecondMoments(self.trainer.optimizers)
        self.damped = {p: moment.damped() for p in self.layers if (moment := moments.of(p))}
        states = (state for o in self.trainer.optimizers for state in o.state.values())
        self.optimizer_state = {str(key) for s in states if isinstance(s, dict) for key in s}
        try:
            self._dead_at_end = dead_shares(self.trainer, batches)
        except Exception as error:  # for the rule that asks to report
            self._dead_at_end = error
