"""Which trial to run next. It trains nothing itself, so a recorded table can stand in.

Coarse, very short trials find the valley, and ever longer ones locate it, so there is an answer
whenever it is stopped. A trial is run only if it is expected to take enough variance out of the
answer for its cost.
"""

import math
from collections.abc import Callable

from trainprobe.probes.lr_model.facts import RunFacts, with_decay
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_search.rung import Rung
from trainprobe.trials.trial import TrialResult, TrialRunner, TrialSpec
from trainprobe.words import counted, number

#: The schedule that is advised to a run that has no decay.
DECAY = "cosine"
_FEWEST_STEPS = 4
_LOWEST_POWER, _HIGHEST_POWER = -60, 30
_FALLBACK_RATE = 1e-3
_MOST_TRIALS, _MOST_WHOLE_RUNS = 16, 8
# Batch norm's running statistics move the score at any rate, for about this many steps.
_SETTLING_STEPS = 32
# With its coarse trials and its scoring, a search costs about this many of its longest trials.
_PLANNED_TRIALS = 6
# The variance, in doublings squared, that spending the whole plan would have to take away.
_PRICE = 0.15
# Free slots train rates up to this many strides from the likely best.
_REACH = 3


class Search:
    """It means to spend `planned` examples on short trials, and up to `most` in a hard case.

    With `always_held_out`, no trial is scored by its training losses. With `adds_decay`, trials
    follow `DECAY` in place of the workload's schedule.
    """

    def __init__(
        self,
        runner: TrialRunner,
        facts: RunFacts,
        planned: float,
        most: float = math.inf,
        *,
        always_held_out: bool = False,
        adds_decay: bool = False,
        on_trial: Callable[[int, int, TrialResult], None] = lambda steps, power, result: None,
    ) -> None:
        self.runner, self.adds_decay, self.rungs = runner, adds_decay, list[Rung]()
        #: Of the user's run, and of the run that trials stand for.
        self.own_facts, self.facts = facts, with_decay(facts) if adds_decay else facts
        self._planned, self._most = planned, most
        self._always_held_out, self._on_trial = always_held_out, on_trial
        #: What free slots trained, by steps and power. One counts only once the search asks for it,
        #: so that the answer does not depend on how many slots there were.
        self._ahead: dict[tuple[int, int], TrialResult] = {}

    @property
    def plan(self) -> list[int]:
        """The lengths that it means to try, each four times the last."""
        lengths = self._lengths()
        affordable = self._planned / _PLANNED_TRIALS / self.facts.step_examples
        last = max([1, *(i for i, steps in enumerate(lengths) if steps <= affordable)])
        return lengths[:2] if last == 1 else lengths[last % 2 : last + 1 : 2]

    def run(self, is_settled: Callable[[], bool] = lambda: False) -> None:
        """`is_settled` is asked after each length, and may spare the plan's last and costliest.

        Trials longer than the plan's are for a model that has not yet begun to learn. Shorter
        ones stand in for those that there is no time for.
        """
        plan, lengths = self.plan, self._lengths()
        for wanted in (*plan, *(steps for steps in lengths if steps > plan[-1])):
            done = self.rungs[-1].steps if self.rungs else 0
            shorter = (steps for steps in reversed(lengths) if done < steps <= wanted)
            if (steps := next(filter(self._affords_rung, shorter), None)) is None:
                return
            self._explore(steps)
            is_enough = (is_settled() and wanted in plan[-2:]) or wanted >= plan[-1]
            reading = self.reading()
            is_located = is_enough and reading and not reading.is_coarse
            if is_located or not any(rung.has_survivor for rung in self.rungs):
                return

    def sweep(self, start: float) -> Rung | None:
        """Whole runs 2x apart, until the best has a worse one on each side. `None` unless three
        were trained, and one of them learned."""
        steps, power, most = self.facts.steps, round(start), self.runner.budget.total
        rung, cost = self._begin(steps, 1, power, most), self.cost(steps)
        while len(rung.trials) < _MOST_WHOLE_RUNS and self._try(rung, power, most):
            if len(rung.trials) > 1 and not rung.open_side:
                break
            power = rung.best + (rung.open_side or -1)
        if len(rung.trials) < 3 or not rung.has_learned:
            return None
        if rung.ruinous == rung.best + 1 and self.runner.budget.affords(cost):
            self._try_again(rung, rung.best)
        self.rungs = [*(each for each in self.rungs if each.steps < steps), rung]
        return rung

    def spec(self, steps: int, power: float = 0) -> TrialSpec:
        """Until the data repeats, a step's loss is a held-out loss that costs nothing. That serves
        where a batch of `val` would cost over half as much as the trial."""
        examples = steps * self.facts.step_examples
        spec = TrialSpec(
            examples=examples,
            lr=2.0**power,
            schedule=DECAY if self.adds_decay else None,
            score_examples=max(1, examples // 2),
        )
        repeats = self.facts.passes * steps > self.facts.steps
        if self._always_held_out or repeats or self.runner.cost(spec) <= 1.5 * examples:
            return spec
        return spec.model_copy(update={"score_examples": 0})

    def cost(self, steps: int) -> float:
        return self.runner.cost(self.spec(steps))

    @property
    def spent(self) -> float:
        return self.runner.budget.spent

    @property
    def deciding(self) -> Rung | None:
        """The longest rung that learned, unless the budget cut it short."""
        learned = [rung for rung in self.rungs if rung.has_learned]
        return max(learned, key=lambda rung: (len(rung.trials) > 2, rung.steps), default=None)

    def reading(self) -> Reading | None:
        """`None` until some trial has been seen to learn."""
        if (rung := self.deciding) is None:
            return None
        # A shorter trial has a shorter warm-up, so its ruin is void if that rate then did no harm.
        harmless = max(power for power in rung.trials if power < rung.ruinous)
        ruinous = min(each.ruinous for each in self.rungs if each.ruinous > harmless)
        return Reading(
            steps=rung.steps,
            centre=rung.centre(),
            progress=rung.progress,
            flatness=rung.flatness,
            open_side=rung.open_side,
            ruinous=ruinous,
            is_coarse=rung.stride > 1,
        )

    def first_guess(self) -> float:
        """After coarse trials that learned nothing, well below the rates that did harm."""
        if self.rungs and self.rungs[-1].ruinous < math.inf:
            return self.rungs[-1].ruinous - 4
        own = math.log2(self.facts.own_lr or _FALLBACK_RATE)
        return min(max(own, _LOWEST_POWER), _HIGHEST_POWER)

    def _lengths(self) -> list[int]:
        """Halvings of the real run, so that a search with another budget finds them cached."""
        steps = self.facts.steps
        halved = (round(steps / 2**times) for times in range(steps.bit_length(), -1, -1))
        return [length for length in halved if length >= _FEWEST_STEPS] or [steps]

    def _affords(self, examples: float) -> bool:
        return self.spent + examples <= self._most and self.runner.budget.affords(examples)

    def _affords_rung(self, steps: int) -> bool:
        return self._affords((3 if self.rungs else 2) * self.cost(steps))

    def _explore(self, steps: int) -> None:
        """Add a rung of this length."""
        known, most = self.reading(), min(self._most, self.runner.budget.total)
        first, cost = round(known.centre if known else self.first_guess()), self.cost(steps)
        rung = self._begin(steps, 1 if known else 2, first, most)
        power: int | None = first
        while power is not None and self._try(rung, power, most):
            power = self._next_power(rung, cost) if len(rung.trials) < _MOST_TRIALS else None
        if rung.trials:
            self.rungs.append(rung)

    def _begin(self, steps: int, stride: int, first: int, most: float) -> Rung:
        """A rung with its baseline. If that is a whole trial, free slots start on the rates."""
        still = self._still(steps)
        likely = _around(first, stride) if still.examples == self.spec(steps).examples else []
        untrained = self._run(still, "no training", steps, likely, most)
        return Rung(steps=steps, stride=stride, untrained=untrained)

    def _try(self, rung: Rung, power: int, most: float) -> bool:
        """Whether the trial fitted into `most` and the budget, and was not stopped by the clock."""
        steps, cost = rung.steps, self.cost(rung.steps)
        budget, result = self.runner.budget, self._ahead.pop((steps, power), None)
        is_paid = result is not None and budget.is_strict
        if self.spent + cost > most and not is_paid:
            return False
        if result:
            budget.excuse(-result.cost)
        elif not budget.affords(cost):
            return False
        else:
            is_bracketed = rung.trials and rung.has_learned and not rung.open_side
            near = _around(rung.best if is_bracketed else power, rung.stride)
            likely = [each for each in near if each != power and each not in rung.trials]
            result = self._run(self.spec(steps, power), _label(steps, power), steps, likely, most)
        if result.state != "stopped":
            rung.trials[power] = result
            self._on_trial(steps, power, result)
        return result.state != "stopped"

    def _run(
        self, spec: TrialSpec, label: str, steps: int, likely: list[int], most: float
    ) -> TrialResult:
        """Meanwhile free slots train the powers that are `likely` next, as far as `most` pays. A
        strict budget keeps room for one more trial, in case none of theirs is the one needed."""
        budget = self.runner.budget
        room = (most - self.spent) / self.cost(steps) - 1 - budget.is_strict
        new = (power for power in likely if (steps, power) not in self._ahead)
        powers = {_label(steps, power): power for at, power in enumerate(new, 1) if at <= room}
        offered = {name: self.spec(steps, power) for name, power in powers.items()}
        result, others = self.runner.run_beside(spec, label, offered)
        self._ahead |= {(steps, powers[name]): other for name, other in others.items()}
        budget.excuse(sum(other.cost for other in others.values()))
        return result

    def _try_again(self, rung: Rung, power: int) -> None:
        """Next to a ruinous rate, a run may have survived by luck. The worse of two counts."""
        spec = self.spec(rung.steps, power).model_copy(update={"seed": 1})
        result = self.runner.run(spec, f"{number(2.0**power)} again, on another seed")
        if result.state != "stopped" and result.score > rung.trials[power].score:
            rung.trials[power] = result

    def _still(self, steps: int) -> TrialSpec:
        """The baseline for trials of this length, at the rate 0. It is as long as they are where
        training losses are compared, batch by batch."""
        spec, length = self.spec(steps), steps
        if spec.score_examples:
            length = min(steps, _SETTLING_STEPS) if self.facts.has_batch_norm else 1
        return spec.model_copy(update={"examples": length * self.facts.step_examples, "lr": 0.0})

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


def _label(steps: int, power: int) -> str:
    return f"{number(2.0**power)}, {counted(steps, 'step')}"


def _around(power: int, stride: int) -> list[int]:
    """It and its neighbours, the nearest first.

    >>> _around(-8, 1)
    [-8, -9, -7, -10, -6, -11, -5]
    """
    return [power + stride * offset for offset in sorted(range(-_REACH, _REACH + 1), key=abs)]
