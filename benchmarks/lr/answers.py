"""Grade a finder's answers on the recorded workloads."""

import math
import statistics
from dataclasses import dataclass

from benchmarks.lr.grading import band_holds, harms, judge
from benchmarks.lr.replay import Recording
from benchmarks.workloads.corpus import SEEDS
from trainprobe.probes.lr_model.model import LrModel
from trainprobe.probes.lr_search import overfitting
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.procedure import find_lr, wants_decay, wants_long_trial
from trainprobe.probes.lr_search.search import RungSearch
from trainprobe.probes.lr_search.verdict import LrVerdict, decide


@dataclass(frozen=True)
class Answer:
    recording: Recording
    verdict: LrVerdict
    #: In real runs.
    cost: float = 0.0

    @property
    def chance_of_hit(self) -> float:
        return self.verdict.chance_of_hit or 0.0

    @property
    def is_unsafe(self) -> bool:
        return judge(self.recording.truth, self.verdict.lr)[1]

    @property
    def is_hit(self) -> bool:
        return judge(self.recording.truth, self.verdict.lr)[0] <= 2 and not self.is_unsafe

    @property
    def loss(self) -> float:
        """With no answer, the user goes on as before."""
        verdict, lr = self.verdict, self.verdict.lr or self.recording.facts.own_lr
        return self.recording.loss_of(lr, verdict.steps, adds_decay=verdict.adds_decay)

    @property
    def gain(self) -> float:
        """The fraction by which it lowers the baseline's final loss."""
        baseline = self.recording.loss_of(self.recording.facts.own_lr)
        return (baseline - self.loss) / abs(baseline)

    @property
    def beats_baseline(self) -> bool:
        return self.gain > 0


def search_answer(model: LrModel, recording: Recording, search: RungSearch) -> Answer:
    return Answer(recording, decide(model, search), search.spent / recording.run_examples)


def replay(
    model: LrModel, recording: Recording, allowance: Allowance, *, as_checkup: bool = False
) -> list[Answer]:
    """Replay the search with each seed. In a checkup it may also add a decay or shorten the run."""
    adds_decay = as_checkup and wants_decay(model, recording.facts)
    may_shorten = as_checkup and wants_long_trial(model, recording.facts, allowance)
    allowance, answers = allowance.reserving(overfitting.COST * may_shorten), []
    for seed in SEEDS:
        search = recording.search(seed, allowance, adds_decay=adds_decay)
        verdict = find_lr(
            model,
            search,
            has_full_runs=allowance.has_full_runs,
            may_end_early=not allowance.budget,
            may_shorten=may_shorten,
        )
        answers.append(Answer(recording, verdict, search.spent / recording.run_examples))
    return answers


def outcomes(answers: list[Answer]) -> dict[str, float]:
    """The final loss, harm and cost of the advised runs."""
    found = {
        "loss": math.exp(statistics.fmean(a.recording.excess(a.loss) for a in answers)),
        "median": math.exp(statistics.median(a.recording.excess(a.loss) for a in answers)),
        "harm": statistics.fmean(harms(a.recording.truth, a.loss) for a in answers),
        "cost": statistics.fmean(answer.cost for answer in answers),
    }
    return {name: round(figure, 3) for name, figure in found.items()}


def _share(outcomes: list[bool]) -> float:
    return statistics.fmean(outcomes) if outcomes else math.nan


def figures(answers: list[Answer]) -> dict[str, float]:
    found = outcomes(answers) | {
        "hits": statistics.fmean(answer.is_hit for answer in answers),
        "unsafe": statistics.fmean(answer.is_unsafe for answer in answers),
    }
    bands = [(a.recording.truth, a.verdict.lr_low, a.verdict.lr_high) for a in answers]
    if given := [(truth, low, high) for truth, low, high in bands if low and high]:
        changes = [answer for answer in answers if not answer.verdict.is_kept]
        kept = [answer for answer in answers if answer.verdict.action == "keep"]
        found |= {
            "change": len(changes) / len(answers),
            "changes that win": _share([answer.beats_baseline for answer in changes]),
            "unsafe changes": _share([answer.is_unsafe for answer in changes]),
            "keep": len(kept) / len(answers),
            "keep hits": _share([answer.is_hit for answer in kept]),
            "band": sum(band_holds(*band) for band in given) / len(answers),
            "band width": statistics.median(high / low for _, low, high in given),
        }
        for level in ("high", "medium"):
            hits = [answer.is_hit for answer in answers if answer.verdict.confidence == level]
            found |= {level: len(hits) / len(answers), f"{level} hits": _share(hits)}
    return {name: round(figure, 3) for name, figure in found.items()}
