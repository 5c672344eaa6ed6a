"""Choose which trial to run next. A runner trains it, or looks it up in a recording.

Very short, widely spaced trials find the valley, and ever longer ones narrow it down, so there is
an answer whenever the search is stopped. A trial is run only if it is expected to reduce the
answer's variance enough for its cost.
"""

import math
from collections.abc import Callable

from trainprobe.probes.lr_model.facts import RunFacts, with_decay
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_search.rung import Rung
from trainprobe.trials.trial import TrialResult, TrialRunner, TrialSpec
from trainprobe.words import counted, number

#: The schedule that is advised for a run with no decay.
DECAY = "cosine"
_MIN_STEPS = 4
_LOWEST_POWER, _HIGHEST_POWER = -60, 30
_FALLBACK_LR = 1e-3
_MAX_TRIALS, _MAX_FULL_RUNS = 16, 8
# Batch norm's running statistics change the score at any learning rate, for about this many steps.
_SETTLING_STEPS = 32
# With its coarse trials and its scoring, a search costs about this many of its longest trials.
_PLANNED_TRIALS = 6
# The reduction in variance, in doublings squared, that would justify the whole planned cost.
_MIN_VARIANCE_REDUCTION = 0.15
# Free slots train learning rates up to this many strides from the likely best.
_REACH = 3


class RungSearch:
    """Runs rungs of ever longer trials.

    It plans to spend `planned` examples on short trials, and up to `max_examples` in a hard case.
    With `always_held_out`, no trial is scored by its training losses. With `adds_decay`, trials
    follow `DECAY` instead of the workload's schedule.
    """

    def __init__(
        self,
        runner: TrialRunner,
        facts: RunFacts,
        planned: float,
        max_examples: float = math.inf,
        *,
        always_held_out: bool = False,
        adds_decay: bool = False,
        on_trial: Callable[[int, int, TrialResult], None] = lambda steps, power, result: None,
    ) -> None:
        self.runner, self.adds_decay, self.rungs = runner, adds_decay, list[Rung]()
        #: The facts of the baseline, and of the run that the trials represent.
        self.baseline_facts, self.facts = facts, with_decay(facts) if adds_decay else facts
        self._planned, self._max_examples = planned, max_examples
        self._always_held_out, self._on_trial = always_held_out, on_trial
        #: Results from free slots, by steps and power. One counts only when the search asks for it,
        #: so that the answer does not depend on the number of slots.
        self._prefetched: dict[tuple[int, int], TrialResult] = {}

    @property
    def plan(self) -> list[int]:
        """The planned trial lengths, in steps. Each is usually four times the last."""
        lengths = self._lengths()
        affordable = self._planned / _PLANNED_TRIALS / self.facts.step_examples
        last = max([1, *(i for i, steps in enumerate(lengths) if steps <= affordable)])
        return lengths[:2] if last == 1 else lengths[last % 2 : last + 1 : 2]

    def run(self, is_settled: Callable[[], bool] = lambda: False) -> None:
        """Run the planned rungs.

        `is_settled` is called after each rung, and can skip the last and most expensive one. Trials
        grow past the plan if the model has not begun to learn, and are shortened if the planned
        length is over the budget.
        """
        plan, lengths = self.plan, self._lengths()
        for wanted in (*plan, *(steps for steps in lengths if steps > plan[-1])):
            done = self.rungs[-1].steps if self.rungs else 0
            shorter = (steps for steps in reversed(lengths) if done < steps <= wanted)
            if (steps := next(filter(self._affords_rung, shorter), None)) is None:
                return
            self._run_rung(steps)
            is_enough = (is_settled() and wanted in plan[-2:]) or wanted >= plan[-1]
            reading = self.reading()
            is_located = is_enough and reading and not reading.is_coarse
            if is_located or not any(rung.has_survivor for rung in self.rungs):
                return

    def sweep(self, start: float) -> Rung | None:
        """Train full runs 2x apart, from the power `start`, until the best is bracketed.

        Returns `None` unless at least three were trained and one of them learned.
        """
        steps, power, max_examples = self.facts.steps, round(start), self.runner.budget.total
        rung, cost = self._start_rung(steps, 1, power, max_examples), self.cost(steps)
        while len(rung.trials) < _MAX_FULL_RUNS and self._add_trial(rung, power, max_examples):
            if len(rung.trials) > 1 and not rung.open_side:
                break
            power = rung.best + (rung.open_side or -1)
        if len(rung.trials) < 3 or not rung.has_learned:
            return None
        if rung.diverged_power == rung.best + 1 and self.runner.budget.affords(cost):
            self._repeat_trial(rung, rung.best)
        self.rungs = [*(each for each in self.rungs if each.steps < steps), rung]
        return rung

    def spec(self, steps: int, power: float = 0) -> TrialSpec:
        """Describe a trial of this length and power.

        Until the data repeats, each step's training loss is a free held-out loss. It is used as the
        score if evaluating on `val` would cost over half as much as the trial.
        """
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
        """Summarise the deciding rung. Returns `None` until some trial has learned."""
        if (rung := self.deciding) is None:
            return None
        # A shorter trial has a shorter warm-up, so ignore its divergence if the same learning rate
        # was harmless in a longer trial.
        harmless = max(power for power in rung.trials if power < rung.diverged_power)
        diverged_power = min(
            each.diverged_power for each in self.rungs if each.diverged_power > harmless
        )
        return Reading(
            steps=rung.steps,
            centre=rung.centre(),
            progress=rung.progress,
            flatness=rung.flatness,
            open_side=rung.open_side,
            diverged_power=diverged_power,
            is_coarse=rung.stride > 1,
        )

    def first_guess(self) -> float:
        """Return the power to start from: the baseline's, or well below one that diverged."""
        if self.rungs and self.rungs[-1].diverged_power < math.inf:
            return self.rungs[-1].diverged_power - 4
        baseline = math.log2(self.facts.own_lr or _FALLBACK_LR)
        return min(max(baseline, _LOWEST_POWER), _HIGHEST_POWER)

    def _lengths(self) -> list[int]:
        """Return the possible trial lengths: the real run's, divided by powers of two.

        They do not depend on the budget, so a search with another budget finds its trials cached.
        """
        steps = self.facts.steps
        halved = (round(steps / 2**times) for times in range(steps.bit_length(), -1, -1))
        return [length for length in halved if length >= _MIN_STEPS] or [steps]

    def _affords(self, examples: float) -> bool:
        return self.spent + examples <= self._max_examples and self.runner.budget.affords(examples)

    def _affords_rung(self, steps: int) -> bool:
        return self._affords((3 if self.rungs else 2) * self.cost(steps))

    def _run_rung(self, steps: int) -> None:
        """Run a rung of trials of this length."""
        known, max_examples = self.reading(), min(self._max_examples, self.runner.budget.total)
        first, cost = round(known.centre if known else self.first_guess()), self.cost(steps)
        rung = self._start_rung(steps, 1 if known else 2, first, max_examples)
        power: int | None = first
        while power is not None and self._add_trial(rung, power, max_examples):
            power = self._next_power(rung, cost) if len(rung.trials) < _MAX_TRIALS else None
        if rung.trials:
            self.rungs.append(rung)

    def _start_rung(self, steps: int, stride: int, first: int, max_examples: float) -> Rung:
        """Run a rung's untrained trial. If that is long, free slots start on the others."""
        untrained_spec = self._untrained_spec(steps)
        likely = (
            _around(first, stride) if untrained_spec.examples == self.spec(steps).examples else []
        )
        untrained = self._run(untrained_spec, "no training", steps, likely, max_examples)
        return Rung(steps=steps, stride=stride, untrained=untrained)

    def _add_trial(self, rung: Rung, power: int, max_examples: float) -> bool:
        """Add a trial to the rung. Returns false if it is over the budget or ran out of time."""
        steps, cost = rung.steps, self.cost(rung.steps)
        budget, result = self.runner.budget, self._prefetched.pop((steps, power), None)
        is_paid = result is not None and budget.is_strict
        if self.spent + cost > max_examples and not is_paid:
            return False
        if result:
            budget.waive(-result.cost)
        elif not budget.affords(cost):
            return False
        else:
            is_bracketed = rung.trials and rung.has_learned and not rung.open_side
            near = _around(rung.best if is_bracketed else power, rung.stride)
            likely = [each for each in near if each != power and each not in rung.trials]
            result = self._run(
                self.spec(steps, power), _label(steps, power), steps, likely, max_examples
            )
        if result.state != "stopped":
            rung.trials[power] = result
            self._on_trial(steps, power, result)
        return result.state != "stopped"

    def _run(
        self, spec: TrialSpec, label: str, steps: int, likely: list[int], max_examples: float
    ) -> TrialResult:
        """Run a trial, while free slots train the `likely` next powers within `max_examples`.

        A strict budget keeps room for one more trial, in case none of theirs is the one needed.
        """
        budget = self.runner.budget
        room = (max_examples - self.spent) / self.cost(steps) - 1 - budget.is_strict
        new = (power for power in likely if (steps, power) not in self._prefetched)
        powers = {_label(steps, power): power for at, power in enumerate(new, 1) if at <= room}
        offered = {name: self.spec(steps, power) for name, power in powers.items()}
        result, others = self.runner.run_with_helpers(spec, label, offered)
        self._prefetched |= {(steps, powers[name]): other for name, other in others.items()}
        budget.waive(sum(other.cost for other in others.values()))
        return result

    def _repeat_trial(self, rung: Rung, power: int) -> None:
        """Repeat a run on another seed and keep the worse: near divergence, it may be lucky."""
        spec = self.spec(rung.steps, power).model_copy(update={"seed": 1})
        result = self.runner.run(spec, f"{number(2.0**power)} again, on another seed")
        if result.state != "stopped" and result.score > rung.trials[power].score:
            rung.trials[power] = result

    def _untrained_spec(self, steps: int) -> TrialSpec:
        """Describe the trial at learning rate 0 against which a rung's trials are compared.

        It is as long as they are only if training losses are compared, batch by batch.
        """
        spec, length = self.spec(steps), steps
        if spec.score_examples:
            length = min(steps, _SETTLING_STEPS) if self.facts.has_batch_norm else 1
        return spec.model_copy(update={"examples": length * self.facts.step_examples, "lr": 0.0})

    def _next_power(self, rung: Rung, cost: float) -> int | None:
        """Return the next power to try, or `None` if the rung is complete."""
        lowest, highest = min(rung.trials), max(rung.trials)
        stride = rung.stride * (
            1 + len(rung.trials) // 6
        )  # take larger strides far from the valley
        if not rung.has_survivor:
            power = lowest - 2 * stride
        elif rung.has_learned:
            power, variance = rung.most_informative()
            if (
                lowest < rung.best < highest
                and variance < _MIN_VARIANCE_REDUCTION * cost / self._planned
            ):
                return None
        elif rung.diverged_power == math.inf:
            power = highest + stride
        elif lowest > rung.diverged_power - 3 * rung.stride:
            power = lowest - stride
        else:
            return None
        return power if _LOWEST_POWER <= power <= _HIGHEST_POWER else None


def _label(steps: int, power: int) -> str:
    return f"{number(2.0**power)}, {counted(steps, 'step')}"


def _around(power: int, stride: int) -> list[int]:
    """Return `power` and its neighbours, the nearest first.

    >>> _around(-8, 1)
    [-8, -9, -7, -10, -6, -11, -5]
    """
    return [power + stride * offset for offset in sorted(range(-_REACH, _REACH + 1), key=abs)]
