"""Looking trials up in a table, so that a search can be replayed without training."""

import math
from collections.abc import Callable

from trainprobe.engine.usage import Usage
from trainprobe.trials.budget import Budget
from trainprobe.trials.trial import TrialResult, TrialSpec


class RecordedRunner:
    """Charges a budget of `examples` what each result of the `table` cost to train.

    Its trials were scored in whole batches of `score_batch` examples, at most `most_batches`.
    """

    def __init__(
        self,
        table: Callable[[TrialSpec], TrialResult],
        examples: float,
        score_batch: int = 1,
        most_batches: float = math.inf,
    ) -> None:
        self._table, self._score_batch, self._usage = table, score_batch, Usage()
        self._most_batches = most_batches
        self.budget = Budget(self._usage, examples)

    def cost(self, spec: TrialSpec) -> float:
        batches = spec.score_examples and max(1, round(spec.score_examples / self._score_batch))
        return spec.examples + min(batches, self._most_batches) * self._score_batch / 3

    def run(self, spec: TrialSpec, label: str) -> TrialResult:
        result = self._table(spec)
        self._usage.trained_examples += round(result.cost)
        return result
