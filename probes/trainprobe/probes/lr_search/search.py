"""Which trial to run next. It trains nothing itself, so a recorded table can stand in.

Coarse, very short trials find the valley, and longer ones locate it. A trial is run only if it is
expected to take enough variance out of the answer for its cost.
"""

import math
from collections.abc import Callable

from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_search.rung import Rung
from trainprobe.trials.trial import TrialResult, TrialRunner, TrialSpec
from trainprobe.words import counted, number

#: Without a `budget`: the share of the real run that is planned, and the multiple for a hard case.
PLANNED_SHARE, RESERVE = 0.25, 2
_FEWEST_STEPS = 4
_LOWEST_POWER, _HIGHEST_POWER = -60, 30
_FALLBACK_RATE = 1e-3
_MOST_TRIALS = 16
# Batch norm's running statistics move the score at any rate, for about this many steps.
_SETTLING_STEPS = 32
# With its coarse trials and its scoring, a search costs about this many of its longest trials.
_PLANNED_TRIALS = 7.5
# The variance, in doublings squared, that spending the whole plan would have to take away.
_PRICE = 0.15


class Search:
    """`planned` is the examples that it means to spend; the runner's budget is the most.

    With `always_held_out`, no trial is scored by its training losses.
    """

    def __init__(
        self,
        runner: TrialRunner,
        facts: RunFacts,
        planned: float,
        *,
        always_held_out: bool = False,
        on_trial: Callable[[int, int, TrialResult], None] = lambda steps, power, result: None,
    ) -> None:
        self.facts, self.rungs = facts, list[Rung]()
        self._runner, self._planned = runner, planned
        self._always_held_out, self._on_trial = always_held_out, on_trial

    def run(self) -> None:
        """Trials longer than the plan's are for a model that has not yet begun to learn."""
        lengths = self._lengths()
        affordable = self._planned / _PLANNED_TRIALS / self.facts.step_examples
        planned = max([1, *(i for i, steps in enumerate(lengths) if steps <= affordable)])
        for steps in (lengths[max(0, planned - 2)], *lengths[planned:]):
            cost = self._runner.cost(self.spec(steps))
            if not self._runner.budget.affords((3 if self.rungs else 2) * cost):
                return
            self._explore(steps, cost)
            reading = self.reading()
            if (reading and not reading.is_coarse) or not any(r.has_survivor for r in self.rungs):
                return

    def spec(self, steps: int, power: float = 0) -> TrialSpec:
        """Until the data repeats, a step's loss is a held-out loss that costs nothing. That serves
        where a batch of `val` would cost over half as much as the trial."""
        examples = steps * self.facts.step_examples
        spec = TrialSpec(examples=examples, lr=2.0**power, score_examples=max(1, examples // 2))
        repeats = self.facts.passes * steps > self.facts.steps
        if self._always_held_out or repeats or self._runner.cost(spec) <= 1.5 * examples:
            return spec
        return spec.model_copy(update={"score_examples": 0})

    @property
    def spent(self) -> float:
        return self._runner.budget.spent

    @property
    def deciding(self) -> Rung | None:
        """The longest rung that learned, unless the budget cut it short."""
        learned = [rung for rung in self.rungs if rung.has_learned]
        return max(learned, key=lambda rung: (len(rung.trials) > 2, rung.steps), default=None)

    def reading(self) -> Reading | None:
        """`None` until some trial has been seen to learn."""
        if (rung := self.deciding) is None:
            return None
        # A shorter trial has a shorter warm-up, so its ruin is void if a higher rate then won.
        ruinous = min(each.ruinous for each in self.rungs if each.ruinous > rung.best)
        return Reading(
            steps=rung.steps,
            centre=rung.centre(),
            progress=rung.progress,
            flatness=rung.flatness,
            open_side=(rung.best == max(rung.trials)) - (rung.best == min(rung.trials)),
            ruinous=ruinous,
            is_coarse=rung.stride > 1,
        )

    def _lengths(self) -> list[int]:
        """Halvings of the real run, so that a search with another budget finds them cached."""
        steps = self.facts.steps
        halved = (round(steps / 2**times) for times in range(steps.bit_length(), -1, -1))
        return [length for length in halved if length >= _FEWEST_STEPS] or [steps]

    def _explore(self, steps: int, cost: float) -> None:
        """Add a rung of this length."""
        known, untrained = self.reading(), self._runner.run(self._still(steps), "no training")
        rung = Rung(steps=steps, stride=1 if known else 2, untrained=untrained)
        power: int | None = round(known.centre if known else self._first_guess())
        while power is not None and self._runner.budget.affords(cost):
            label = f"{number(2.0**power)}, {counted(steps, 'step')}"
            result = self._runner.run(self.spec(steps, power), label)
            if result.state == "stopped":
                break
            rung.trials[power] = result
            self._on_trial(steps, power, result)
            power = self._next_power(rung, cost) if len(rung.trials) < _MOST_TRIALS else None
        if rung.trials:
            self.rungs.append(rung)

    def _still(self, steps: int) -> TrialSpec:
        """The baseline for trials of this length, at the rate 0. It is as long as they are where
        training losses are compared, batch by batch."""
        spec, length = self.spec(steps), steps
        if spec.score_examples:
            length = min(steps, _SETTLING_STEPS) if self.facts.has_batch_norm else 1
        return spec.model_copy(update={"examples": length * self.facts.step_examples, "lr": 0.0})

    def _first_guess(self) -> float:
        """After coarse trials that learned nothing, well below the rates that did harm."""
        if self.rungs and self.rungs[-1].ruinous < math.inf:
            return self.rungs[-1].ruinous - 4
        own = math.log2(self.facts.own_lr or _FALLBACK_RATE)
        return min(max(own, _LOWEST_POWER), _HIGHEST_POWER)

    def _next_power(self, rung: Rung, cost: float) -> int | None:
        lowest, highest = min(rung.trials), max(rung.trials)
        stride = rung.stride * (1 + len(rung.trials) // 6)  # far from the valley, the steps grow
        if not rung.has_survivor:
            power = lowest - 2 * stride
        elif rung.has_learned:
            power, variance = rung.most_telling()
            if lowest < rung.best < highest and variance < _PRICE * cost / self._planned:
                return None
        elif rung.ruinous == math.inf:
            power = highest + stride
        elif lowest > rung.ruinous - 3 * rung.stride:
            power = lowest - stride
        else:
            return None
        return power if _LOWEST_POWER <= power <= _HIGHEST_POWER else None
