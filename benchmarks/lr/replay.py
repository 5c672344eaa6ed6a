"""A recorded workload as a table of trials, and as the truth that an answer is graded by."""

import io
import json
import math
import zipfile
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from benchmarks.lr.grading import Truth, landmarks
from benchmarks.lr.record import ARCHIVE, Arrays
from benchmarks.workloads.corpus import SEEDS, Entry, entries
from trainprobe.options.lr_range import LrRange
from trainprobe.probes.lr_model.facts import RunFacts
from trainprobe.probes.lr_model.features import Reading
from trainprobe.probes.lr_range.first_guess import reading_of
from trainprobe.probes.lr_range.rules import find_valley
from trainprobe.probes.lr_search.search import PLANNED_SHARE, RESERVE, Search
from trainprobe.trials.recorded import RecordedRunner
from trainprobe.trials.trial import TrialResult, TrialSpec, second_half

SCORE_BATCH = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    entry: Entry
    facts: RunFacts
    arrays: Arrays
    #: The losses of a default range test, for each of some seeds.
    range_tests: list[list[float]]

    @property
    def run_examples(self) -> int:
        return self.facts.steps * self.facts.step_examples

    @property
    def lengths(self) -> list[int]:
        """Those of the trials."""
        return sorted(int(name.split("/")[0]) for name in self.arrays if "/powers" in name)[:-1]

    @cached_property
    def truth(self) -> Truth:
        powers, scores = (
            self.arrays[f"{self.facts.steps}/{name}"] for name in ("powers", "scores")
        )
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
        """The powers between which the best rate lies, given the sweep's spacing and noise."""
        lowest, highest, _ = landmarks(self.truth)
        return lowest - 0.5, highest + 0.5

    @property
    def best_power(self) -> float:
        return sum(self.tied) / 2

    @cached_property
    def turning_point(self) -> float | None:
        """At twice the best rate, the share of the run after which the validation loss was lowest,
        if it then rose by 1%."""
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

    def searches(self, budget: float | None) -> list[Search]:
        """The search, replayed for each seed."""
        planned = self.run_examples * (budget or PLANNED_SHARE)
        most = planned if budget else RESERVE * planned
        tables = (partial(self._look_up, seed) for seed in SEEDS)
        runners = (RecordedRunner(table, most, SCORE_BATCH) for table in tables)
        searches = [Search(runner, self.facts, planned) for runner in runners]
        for search in searches:
            search.run()
        return searches

    def _look_up(self, seed: int, spec: TrialSpec) -> TrialResult:
        """A rate above those recorded diverges. Below them, a trial's gain shrinks with its rate,
        unless batch norm's statistics, which move at any rate, may have made that gain."""
        batches = spec.score_examples and max(1, round(spec.score_examples / SCORE_BATCH))
        wanted = spec.examples / self.facts.step_examples
        steps = min(self.lengths, key=lambda length: abs(math.log(length / wanted)))
        powers, power = self.arrays[f"{steps}/powers"], math.log2(spec.lr or 1e-30)
        row = np.abs(powers - power).argmin()
        losses = self.arrays[f"{steps}/curve"][row, seed].tolist()
        recorded, untrained = self.arrays[f"{steps}/scores"][row], self.arrays["untrained"]
        if power < powers[0] and not self.facts.has_batch_norm:
            recorded = untrained + (recorded - untrained) * 2 ** (power - powers[0])
        scores = recorded[seed, :batches].tolist()
        cost = spec.examples + len(scores) * SCORE_BATCH / 3
        if power > powers[-1] or not all(map(math.isfinite, losses + scores)):
            return TrialResult(state="diverged", losses=losses, cost=cost)
        scores = scores or second_half(losses)
        return TrialResult(state="complete", losses=losses, scores=scores, cost=cost)


def recordings(*, held_out: bool) -> list[Recording]:
    """Those of the families that are kept out of the fit, or of the others."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        return [_read(archive, e) for e in entries() if e.family.is_held_out == held_out]


def _read(archive: zipfile.ZipFile, entry: Entry) -> Recording:
    described = json.loads(archive.read(f"{entry.name}.json"))
    return Recording(
        entry=entry,
        facts=RunFacts(**described["facts"]),
        arrays=dict(np.load(io.BytesIO(archive.read(f"{entry.name}.npz")))),
        range_tests=described["range_tests"],
    )
