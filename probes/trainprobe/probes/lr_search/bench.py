"""The search's trials, in steps, on the one runner."""

import math
import statistics
from collections import deque
from collections.abc import Sequence

from torch import Tensor, nn

from trainprobe.engine.trainer import Trainer
from trainprobe.probes.lr_search.report import score_row
from trainprobe.probes.lr_search.round import Outcome, tail
from trainprobe.trials.context import ProbeContext
from trainprobe.trials.live import LiveRunner, Observer
from trainprobe.trials.trial import TrialSpec
from trainprobe.words import counted, number


class OutOfTime(Exception):
    """The cap in seconds has passed."""


class TrainingBench:
    """The search goes past `usual` steps only if it cannot tell by then."""

    def __init__(self, context: ProbeContext, usual: float, most: float, seconds: float) -> None:
        self.runner = LiveRunner(context, most * context.step_examples, seconds)
        self.pretrained = False
        self._context, self._reserve = context, (most - usual) * context.step_examples

    def spec(self, steps: int) -> TrialSpec:
        examples, stream = steps * self._context.step_examples, self._context.trainer.stream
        deque(stream.peek(steps + 1) if stream.length is None else (), maxlen=0)
        repeats = examples > (stream.length or math.inf) * self._context.batch_size
        is_scored = self.pretrained or repeats or self._context.trainer.workload.score is not None
        return TrialSpec(examples=examples, score_examples=is_scored * examples // 2)

    def affords(self, steps: int, trials: int = 1, *, reserve: bool = False) -> bool:
        cost = trials * self.runner.cost(self.spec(steps))
        return self.runner.budget.affords(cost + (0 if reserve else self._reserve))

    def attempt(self, power: int, steps: int, give_up_above: float) -> Outcome:
        label = f"{number(2.0**power)}, {counted(steps, 'step')}"
        outcome = self.train(2.0**power, steps, None, label)
        half = outcome.losses[: steps // 2][-max(5, steps // 16) :]
        if steps >= 16 and statistics.median(half) > give_up_above:
            outcome = Outcome(outcome.losses, [], outcome.gradient_norms)
        self._context.out.row("attempts", **score_row(power, steps, outcome))
        return outcome

    def train(self, lr: float, steps: int, shares: Sequence[float] | None, label: str) -> Outcome:
        spec = self.spec(steps).model_copy(update={"lr": lr, "schedule": shares and tuple(shares)})
        result = self.runner.run(spec, label, _GradientNorms(self._context.trainer))
        if result.state == "stopped":
            raise OutOfTime
        scores = result.scores and (result.scores if spec.score_examples else tail(result.losses))
        return Outcome(result.losses, scores, result.measured)


class _GradientNorms(Observer):
    """Each step's, before any clipping."""

    def __init__(self, trainer: Trainer) -> None:
        self._parameters = trainer.parameters
        self._norms: list[Tensor] = []

    def after_backward(self) -> None:
        gradients = (p.grad for p in self._parameters if p.grad is not None)
        dense = [g.coalesce().values() if g.is_sparse else g for g in gradients]
        self._norms.append(nn.utils.get_total_norm(dense))

    def measured(self) -> list[float]:
        return [float(norm) for norm in self._norms]
