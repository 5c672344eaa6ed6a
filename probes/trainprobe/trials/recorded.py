"""Looking trials up in a table, so that a search can be replayed without training."""

import math
from collections.abc import Callable

from trainprobe.engine.usage import Usage
from trainprobe.trials.budget import Budget
from trainprobe.trials.trial import TrialResult, TrialSpec


class RecordedRunner:
    """Looks trials up in `table`, and charges a budget of `examples` what they cost to train.

    The trials were scored on full batches of `score_batch` examples, at most `max_batches` of them.
    It simulates `slots` worker slots.
    """

    def __init__(
        self,
        table: Callable[[TrialSpec], TrialResult],
        examples: float,
        score_batch: int = 1,
        max_batches: float = math.inf,
        slots: int = 1,
    ) -> None:
        self._table, self._score_batch, self._usage = table, score_batch, Usage()
        self._max_batches, self.slots = max_batches, slots
        #: The time taken, in examples. Trials that run side by side count as the longest of them.
        self.elapsed = 0.0
        self.budget = Budget(self._usage, examples)

    def cost(self, spec: TrialSpec) -> float:
        batches = spec.score_examples and max(1, round(spec.score_examples / self._score_batch))
        return spec.examples + min(batches, self._max_batches) * self._score_batch / 3

    def run(self, spec: TrialSpec, label: str) -> TrialResult:
        return self.run_with_helpers(spec, label, {})[0]

    def run_with_helpers(
        self, spec: TrialSpec, label: str, offered: dict[str, TrialSpec]
    ) -> tuple[TrialResult, dict[str, TrialResult]]:
        result = self._table(spec)
        others = {name: self._table(offered[name]) for name in list(offered)[: self.slots - 1]}
        costs = [round(each.cost) for each in (result, *others.values())]
        self._usage.trained_examples += sum(costs)
        self.elapsed += max(costs)
        return result, others
