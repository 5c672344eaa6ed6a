"""Score the shipped model on the test workloads, which shaped no rule, and plot its confidence.

python -m benchmarks.lr.score
"""

import math
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import Results, print_table
from benchmarks.lr.answers import Answer, figures, outcomes, replay
from benchmarks.lr.grading import harms, loss_at
from benchmarks.lr.peers import PEERS_FILE
from benchmarks.lr.prodigy import PRODIGY_FILE
from benchmarks.lr.replay import Recording, recordings
from benchmarks.workloads.corpus import SEEDS
from trainprobe.probes.lr_model.finished import orderings
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search.allowance import CHEAP_SECONDS, Allowance
from trainprobe.probes.lr_search.verdict import LrVerdict

PLOT = Path(__file__).parents[2] / "docs" / "images" / "confidence.png"
ALLOWANCES = {
    **{f"budget {budget}": Allowance.of(budget) for budget in (0.02, 0.06, 0.12, 0.25, 0.4)},
    "default, costly run": Allowance.of(None),
    "default, cheap run": Allowance.of(None, run_seconds=CHEAP_SECONDS),
}


def searched(
    corpus: list[Recording], allowance: Allowance, *, as_checkup: bool = False
) -> list[Answer]:
    model = shipped_model()
    return [a for each in corpus for a in replay(model, each, allowance, as_checkup=as_checkup)]


def with_finished_runs(recording: Recording) -> Recording:
    """As if the user had already trained at 1/3, 1 and 3 times the baseline learning rate."""
    rates = (recording.facts.own_lr * 3**power for power in (-1, 0, 1))
    known = orderings((rate, recording.loss_of(rate)) for rate in rates)
    return replace(recording, facts=replace(recording.facts, orderings=known))


def swept(corpus: list[Recording]) -> list[Answer]:
    """The best of five full runs on one seed, from 0.1 to 10 times the baseline learning rate."""
    answers = []
    for each in corpus:
        rates = [each.facts.own_lr * 10 ** (half / 2) for half in range(-2, 3)]
        for seed in SEEDS:
            runs = each.truth["loss_by_log2_lr"].items()
            seen = {"loss_by_log2_lr": {power: row[seed : seed + 1] for power, row in runs}}
            _, best = min((loss_at(seen, rate), rate) for rate in rates)
            answers.append(Answer(each, LrVerdict(lr=best), cost=len(rates)))
    return answers


def with_prodigy(corpus: list[Recording]) -> dict[str, float]:
    saved = Results(PRODIGY_FILE).saved
    ends = [
        (each, min(saved[each.entry.name] or math.inf, each.truth["untrained"])) for each in corpus
    ]
    return {
        "loss": math.exp(statistics.fmean(each.excess(loss) for each, loss in ends)),
        "median": math.exp(statistics.median(each.excess(loss) for each, loss in ends)),
        "harm": statistics.fmean(harms(each.truth, loss) for each, loss in ends),
        "cost": 0,
    }


def range_tested(corpus: list[Recording]) -> list[Answer]:
    model, answers = shipped_model(), []
    for each in corpus:
        forecasts = (
            Forecast.of(model, model.range_test, each.facts, r) for r in each.range_readings
        )
        rates: list[float | None] = [2**forecast.answer for forecast in forecasts]
        rates += [None] * (len(each.range_tests) - len(rates))
        answers += [Answer(each, LrVerdict(lr=lr)) for lr in rates]
    return answers


def others(corpus: list[Recording]) -> dict[str, list[Answer]]:
    """The other finders, and two baselines. The constant is the luckiest for these workloads."""
    constants = (
        [Answer(each, LrVerdict(lr=2 ** (half / 2))) for each in corpus] for half in range(-30, 4)
    )
    asked = Results(PEERS_FILE).saved
    return {
        peer: [
            Answer(r, LrVerdict(lr=asked[r.entry.name].get(peer)))
            for r in corpus
            if r.entry.name in asked
        ]
        for peer in dict.fromkeys(peer for picks in asked.values() for peer in picks)
    } | {
        "the baseline": [Answer(each, LrVerdict(lr=each.facts.own_lr)) for each in corpus],
        "the best constant": max(constants, key=lambda answers: figures(answers)["hits"]),
    }


def slopes(corpus: list[Recording]) -> list[float]:
    """Quartiles of the model's slope of log(lr) on log(steps), for runs like those of published
    sweeps: one epoch, with a decay."""
    model, found = shipped_model(), []
    for each in corpus:
        if each.facts.decays and (reading := each.searches(None)[0].reading()):
            short, long = (
                Forecast.of(model, model.search, replace(each.facts, steps=n, passes=1), reading)
                for n in (each.facts.steps, 4 * each.facts.steps)
            )
            found.append((long.location - short.location) / 2)
    return [round(slope, 2) for slope in statistics.quantiles(found)]


def gain_ratios(answers: list[Answer]) -> list[float]:
    """Quartiles of the real gain over the predicted gain."""
    ratios = [answer.gain / gain for answer in answers if (gain := answer.verdict.gain)]
    return [round(ratio, 2) for ratio in statistics.quantiles(ratios)]


def plot_confidence(groups: dict[str, list[Answer]]) -> None:
    figure = Figure(figsize=(4.8, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], ":", color="grey", label="as stated")
    for label, answers in groups.items():
        stated, hit = 100 * np.array(sorted((a.chance_of_hit, a.is_hit) for a in answers)).T
        fifths = ([part.mean() for part in np.array_split(each, 5)] for each in (stated, hit))
        axes.plot(*fifths, "o-", label=label)
    axes.set(xlabel="stated chance of a hit (%)", ylabel="measured hits (%)")
    axes.legend()
    figure.savefig(PLOT)


def _print(title: str, rows: dict[str, dict[str, float]]) -> None:
    header = [title, *next(iter(rows.values()))]
    print_table(header, ([name, *found.values()] for name, found in rows.items()))


def main() -> None:
    corpus = [r for r in recordings("test") if not r.entry.name.endswith("-decayed")]
    print(f"{len(corpus)} workloads in {len({each.entry.family for each in corpus})} families")
    searches = {name: searched(corpus, allowance) for name, allowance in ALLOWANCES.items()}
    rest = {"LrRange": range_tested(corpus), "five full runs": swept(corpus)} | others(corpus)
    for title, group in {"LrSearch": searches, "finder": rest}.items():
        _print(
            title, {name: {"answers": len(each)} | figures(each) for name, each in group.items()}
        )
    checkups = {name: searched(corpus, each, as_checkup=True) for name, each in ALLOWANCES.items()}
    informed = list(map(with_finished_runs, corpus))
    checkups["with three finished runs"] = searched(informed, Allowance.of(None), as_checkup=True)
    checkups |= {name: rest[name] for name in ("five full runs", "the baseline")}
    ends = {name: outcomes(each) for name, each in checkups.items()}
    _print("a checkup's search", ends | {"Prodigy": with_prodigy(corpus)})
    print("slopes:", slopes(corpus))
    print("gains, real over predicted:", gain_ratios(searches["default, costly run"]))
    plot_confidence({name: searches[name] for name in ("default, costly run", "budget 0.02")})


if __name__ == "__main__":
    main()
