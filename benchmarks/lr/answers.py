"""Answers about recorded workloads, graded."""

import math
import statistics
from dataclasses import dataclass

from benchmarks.lr.grading import band_holds, harms, judge, loss_at
from benchmarks.lr.replay import Recording
from trainprobe.probes.lr_model.model import RateModel
from trainprobe.probes.lr_search.search import Search
from trainprobe.probes.lr_search.verdict import Verdict, decide


@dataclass(frozen=True)
class Answer:
    recording: Recording
    verdict: Verdict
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
    def beats_own(self) -> bool:
        truth, lr = self.recording.truth, self.verdict.lr
        return lr is not None and loss_at(truth, lr) < loss_at(truth, truth["own_lr"])


def search_answer(model: RateModel, recording: Recording, search: Search) -> Answer:
    return Answer(recording, decide(model, search), search.spent / recording.run_examples)


def figures(answers: list[Answer]) -> dict[str, float]:
    found = {
        "hits": statistics.fmean(answer.is_hit for answer in answers),
        "harm": statistics.fmean(harms(a.recording.truth, a.verdict.lr) for a in answers),
        "unsafe": statistics.fmean(answer.is_unsafe for answer in answers),
    }
    bands = [(a.recording.truth, a.verdict.lr_low, a.verdict.lr_high) for a in answers]
    if given := [(truth, low, high) for truth, low, high in bands if low and high]:
        high = [answer.is_hit for answer in answers if answer.verdict.confidence == "high"]
        sure = [a.is_hit for a in answers if a.verdict.confidence in ("high", "medium")]
        changes = [a.beats_own for a in answers if a.verdict.lr and not a.verdict.is_kept]
        found |= {
            "kept": statistics.fmean(answer.verdict.is_kept for answer in answers),
            "changes that win": statistics.fmean(changes) if changes else math.nan,
            "high": len(high) / len(answers),
            "high hits": statistics.fmean(high) if high else math.nan,
            "not low": len(sure) / len(answers),
            "not low hits": statistics.fmean(sure) if sure else math.nan,
            "band": sum(band_holds(*band) for band in given) / len(answers),
            "band width": statistics.median(high / low for _, low, high in given),
            "cost": statistics.fmean(answer.cost for answer in answers),
        }
    return {name: round(figure, 3) for name, figure in found.items()}
