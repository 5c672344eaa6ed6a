"""Looking trials up in a table, so that a search can be replayed without training."""

from collections.abc import Callable

from trainprobe.engine.usage import Usage
from trainprobe.trials.budget import Budget
from trainprobe.trials.trial import TrialResult, TrialSpec


class RecordedRunner:
    """Charges a budget of `examples` what each result of the `table` cost to train."""

    def __init__(self, table: Callable[[TrialSpec], TrialResult], examples: float) -> None:
        self._table, self._usage = table, Usage()
        self.budget = Budget(self._usage, examples)

    def cost(self, spec: TrialSpec) -> float:
        return spec.examples + spec.score_examples / 3

    def run(self, spec: TrialSpec, label: str) -> TrialResult:
        result = self._table(spec)
        self._usage.trained_examples += round(result.cost)
        return result
