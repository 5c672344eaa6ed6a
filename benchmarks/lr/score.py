"""Score the shipped model on the families that took no part in its fit, and plot its confidence.

python -m benchmarks.lr.score
"""

import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import Results, print_table
from benchmarks.lr.answers import Answer, figures, search_answer
from benchmarks.lr.peers import PEERS_FILE
from benchmarks.lr.replay import Recording, recordings
from trainprobe.probes.lr_model.forecast import Forecast
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search.verdict import Verdict

PLOT = Path(__file__).parents[2] / "docs" / "images" / "confidence.png"
SMALL_BUDGET, LONG_RUN = 0.02, 5000


def searched(corpus: list[Recording], budget: float | None = None) -> list[Answer]:
    model = shipped_model()
    return [search_answer(model, each, s) for each in corpus for s in each.searches(budget)]


def range_tested(corpus: list[Recording]) -> list[Answer]:
    model, answers = shipped_model(), []
    for each in corpus:
        forecasts = (
            Forecast.of(model, model.range_test, each.facts, r) for r in each.range_readings
        )
        rates: list[float | None] = [2**forecast.answer for forecast in forecasts]
        rates += [None] * (len(each.range_tests) - len(rates))
        answers += [Answer(each, Verdict(lr=lr)) for lr in rates]
    return answers


def others(corpus: list[Recording]) -> dict[str, list[Answer]]:
    """The other finders, and two baselines. The constant is the luckiest for these workloads."""
    constants = (
        [Answer(each, Verdict(lr=2 ** (half / 2))) for each in corpus] for half in range(-30, 4)
    )
    asked = Results(PEERS_FILE).saved
    return {
        peer: [
            Answer(r, Verdict(lr=asked[r.entry.name].get(peer)))
            for r in corpus
            if r.entry.name in asked
        ]
        for peer in dict.fromkeys(peer for picks in asked.values() for peer in picks)
    } | {
        "the own rate": [Answer(each, Verdict(lr=each.facts.own_lr)) for each in corpus],
        "the best constant": max(constants, key=lambda answers: figures(answers)["hits"]),
    }


def slopes(corpus: list[Recording]) -> list[float]:
    """Quartiles of the model's slope of log rate on log length, for runs as published sweeps' are:
    one pass, and a decay."""
    model, found = shipped_model(), []
    for each in corpus:
        if each.facts.decays and (reading := each.searches(None)[0].reading()):
            short, long = (
                Forecast.of(model, model.search, replace(each.facts, steps=n, passes=1), reading)
                for n in (each.facts.steps, 4 * each.facts.steps)
            )
            found.append((long.location - short.location) / 2)
    return [round(slope, 2) for slope in statistics.quantiles(found)]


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


def main() -> None:
    corpus = recordings(held_out=True)
    print(f"{len(corpus)} workloads in {len({each.entry.family for each in corpus})} families")
    default, small = searched(corpus), searched(corpus, SMALL_BUDGET)
    long = [answer for answer in small if answer.recording.facts.steps >= LONG_RUN]
    rows = {"LrSearch": default, f"LrSearch, budget {SMALL_BUDGET}, long runs": long}
    for group in (rows, {"LrRange": range_tested(corpus)} | others(corpus)):
        scored = {name: {"answers": len(each)} | figures(each) for name, each in group.items()}
        header = ["finder", *next(iter(scored.values()))]
        print_table(header, ([name, *found.values()] for name, found in scored.items()))
    print("slopes:", slopes(corpus))
    plot_confidence({"default budget": default, f"budget {SMALL_BUDGET}": small})


if __name__ == "__main__":
    main()
