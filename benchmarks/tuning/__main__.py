"""Scores `Tune` beside the general tuners. It takes about half an hour, and resumes."""

import statistics
from collections.abc import Callable

import trainprobe as tp
from benchmarks.harness import DATA, Results, choose, parser_for, print_table
from benchmarks.tuning.peers import BUDGETS, PEERS, answers
from benchmarks.tuning.training import Runs, Settings
from benchmarks.tuning.workloads import WORKLOADS, Workload
from benchmarks.workloads.corpus import SEEDS
from benchmarks.workloads.stacked import use_one_thread

OURS, BASELINE = f"Tune, {BUDGETS[0]} runs", "baseline"
# Answers are trained on a seed that no tuner saw.
_FINAL_SEED = 100
_PLAINLY_WORSE = 1.02


def our_answer(factory: Callable[..., Workload], seed: int) -> tuple[Settings, float]:
    """The settings that `Tune` chooses, and its cost in runs."""
    space = WORKLOADS[factory]

    def ask() -> object:
        probe = tp.Tune(space=tuple(map("=".join, space.items())), budget=BUDGETS[0])
        values = tp.run(factory, probe, seed=seed).values
        return {name: values[name] for name in space}, values["search/spent"]

    settings, spent = Results(DATA / "tuning.jsonl").get(f"{factory.__name__} {seed}", ask)
    return settings, spent


def final_losses(factory: Callable[..., Workload], seed: int) -> dict[str, float]:
    runs = Runs(factory)
    settings: dict[str, Settings] = {BASELINE: {}, OURS: our_answer(factory, seed)[0]}
    for peer in PEERS:
        found = answers(peer, runs, WORKLOADS[factory], seed)
        settings |= {f"{peer}, {budget} runs": next(found) for budget in BUDGETS}
    return {name: runs.final(each, _FINAL_SEED + seed) for name, each in settings.items()}


def main() -> None:
    use_one_thread()
    chosen = choose({f.__name__: f for f in WORKLOADS}, parser_for(__doc__).parse_args().names)
    losses = {name: [final_losses(f, seed) for seed in SEEDS] for name, f in chosen.items()}
    cases = [case for seeds in losses.values() for case in seeds]
    rows = []
    for tuner in cases[0]:
        shares = [case[tuner] / case[BASELINE] for case in cases]
        worse = f"{sum(share > _PLAINLY_WORSE for share in shares)} of {len(shares)}"
        means = (statistics.fmean(case[tuner] for case in seeds) for seeds in losses.values())
        rows.append((tuner, statistics.fmean(shares), worse, *means))
    print_table(["tuner", "mean loss over the baseline's", "plainly worse", *losses], rows)
    spent = [our_answer(factory, seed)[1] for factory in chosen.values() for seed in SEEDS]
    print(f"\nTune spent from {min(spent):.2f} to {max(spent):.2f} runs.")


if __name__ == "__main__":
    main()
