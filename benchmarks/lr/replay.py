"""A recorded workload as a table of trials, and as the truth that an answer is graded by."""

import io
import json
import math
import zipfile
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from benchmarks.lr.grading import Truth, landmarks, loss_at, mean_losses
from benchmarks.lr.record import ARCHIVE, Arrays
from benchmarks.workloads.corpus import SEEDS, Entry, Part, entries
from trainprobe.options.lr_range import LrRange
from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_range.first_guess import reading_of
from trainprobe.probes.lr_range.rules import find_valley
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.trials.recorded import RecordedRunner
from trainprobe.trials.trial import TrialResult, TrialSpec, second_half

SCORE_BATCH, _VAL_BATCHES = 256, 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    entry: Entry
    facts: RunFacts
    arrays: Arrays
    #: The losses of a default range test, for each of some seeds.
    range_tests: list[list[float]]
    #: For a run with no decay: the same with one, if that is recorded.
    twin: "Recording | None" = None

    @property
    def run_examples(self) -> int:
        return self.facts.steps * self.facts.step_examples

    @property
    def lengths(self) -> list[int]:
        """The lengths of the recorded short trials, in steps."""
        return sorted(int(name.split("/")[0]) for name in self.arrays if "/powers" in name)[:-1]

    @cached_property
    def truth(self) -> Truth:
        return self.sweep(self.facts.steps)

    def sweep(self, steps: int) -> Truth:
        powers, scores = (self.arrays[f"{steps}/{name}"] for name in ("powers", "scores"))
        losses = [
            [x if math.isfinite(x) else None for x in row] for row in scores.mean(2, float).tolist()
        ]
        return {
            "loss_by_log2_lr": dict(zip(map(str, powers), losses, strict=True)),
            "untrained": float(self.arrays["untrained"].mean()),
            "own_lr": self.facts.own_lr,
        }

    @cached_property
    def tied(self) -> tuple[float, float]:
        """The range of log2(lr) in which the best lies, given the sweep's spacing and noise."""
        lowest, highest, _ = landmarks(self.truth)
        return lowest - 0.5, highest + 0.5

    @property
    def best_power(self) -> float:
        return sum(self.tied) / 2

    @cached_property
    def turning_point(self) -> float | None:
        """At twice the best learning rate, the fraction of the run after which the validation loss
        was lowest, if it then rose by 1%."""
        steps = self.facts.steps
        row = np.abs(self.arrays[f"{steps}/powers"] - round(self.best_power) - 1).argmin()
        curve = self.arrays[f"{steps}/validation"][row].mean(0)
        has_turned = curve[-2:].min() > curve.min() + 0.01 * abs(curve.min())
        return float(curve.argmin() + 1) / len(curve) if has_turned else None

    @cached_property
    def range_readings(self) -> list[Reading]:
        options = LrRange()
        rates = np.geomspace(options.start_lr, options.end_lr, options.steps).tolist()
        valleys = (find_valley(rates[: len(losses)], losses) for losses in self.range_tests)
        return [reading_of(valley, rates) for valley in valleys if valley]

    def search(self, seed: int, allowance: Allowance, *, adds_decay: bool = False) -> RungSearch:
        """A new search that looks up its trials in this seed's recording."""
        planned, short, total = (
            share * self.run_examples
            for share in (allowance.planned, allowance.short, allowance.total)
        )
        runner = RecordedRunner(partial(self._look_up, seed), total, SCORE_BATCH, _VAL_BATCHES)
        return RungSearch(runner, self.facts, planned, short, adds_decay=adds_decay)

    def searches(self, budget: float | None) -> list[RungSearch]:
        """The short trials, replayed for each seed."""
        searches = [self.search(seed, Allowance.of(budget)) for seed in SEEDS]
        for search in searches:
            search.run()
        return searches

    def loss_of(self, lr: float, steps: int | None = None, *, adds_decay: bool = False) -> float:
        """The final validation loss of such a run, as a mean over the seeds."""
        run = self.twin if adds_decay and self.twin else self
        return min(loss_at(run.sweep(steps or run.facts.steps), lr), self.truth["untrained"])

    def excess(self, loss: float) -> float:
        """The logarithm of a loss over the sweep's best, extended to losses below 0."""
        best = min(mean_losses(self.truth).values())
        return math.log1p((loss - best) / abs(best))

    def _look_up(self, seed: int, spec: TrialSpec) -> TrialResult:
        """Answer a trial from the nearest recorded length and learning rate.

        Above the recorded learning rates, a trial diverges. Below them, its gain shrinks in
        proportion, unless batch norm's running statistics may have made that gain. With no twin,
        the workload's schedule stands in for a cosine decay.
        """
        if spec.schedule and self.twin:
            return self.twin._look_up(seed, spec)
        seed = (seed + spec.seed) % len(SEEDS)
        batches = spec.score_examples and max(1, round(spec.score_examples / SCORE_BATCH))
        wanted = spec.examples / self.facts.step_examples
        steps = min(self.lengths, key=lambda length: abs(math.log(length / wanted)))
        steps = self.facts.steps if wanted == self.facts.steps else steps
        powers, power = self.arrays[f"{steps}/powers"], math.log2(spec.lr or 1e-30)
        row = np.abs(powers - power).argmin()
        losses = self.arrays[f"{steps}/curve"][row, seed].tolist()
        recorded, untrained = self.arrays[f"{steps}/scores"][row], self.arrays["untrained"]
        if powers[0] < power < powers[-1]:  # the baseline lies between two recorded powers
            above = np.searchsorted(powers, power)
            share = (powers[above] - power) / (powers[above] - powers[above - 1])
            lower, higher = self.arrays[f"{steps}/scores"][above - 1 : above + 1]
            recorded = higher + share * (lower - higher) if share else higher
        if power < powers[0] and not self.facts.has_batch_norm:
            recorded = untrained + (recorded - untrained) * 2 ** (power - powers[0])
        scores = recorded[seed, :batches].tolist()
        cost = spec.examples + len(scores) * SCORE_BATCH / 3
        if power > powers[-1] or not all(map(math.isfinite, losses + scores)):
            return TrialResult(state="diverged", losses=losses, cost=cost)
        scores = scores or second_half(losses)
        return TrialResult(state="complete", losses=losses, scores=scores, cost=cost)


def recordings(*parts: Part) -> list[Recording]:
    with zipfile.ZipFile(ARCHIVE) as archive:
        read = {e.name: _read(archive, e) for e in entries() if e.part in parts}
    return [replace(each, twin=read.get(each.entry.with_decay().name)) for each in read.values()]


def _read(archive: zipfile.ZipFile, entry: Entry) -> Recording:
    described = json.loads(archive.read(f"{entry.name}.json"))
    return Recording(
        entry=entry,
        facts=RunFacts(**described["facts"]),
        arrays=dict(np.load(io.BytesIO(archive.read(f"{entry.name}.npz")))),
        range_tests=described["range_tests"],
    )
