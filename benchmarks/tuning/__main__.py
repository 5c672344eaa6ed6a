"""Scores `Tune` beside the general tuners. It takes about half an hour, and resumes."""

import json
import statistics
from collections.abc import Callable

import torch

import trainprobe as tp
from benchmarks.tuning.peers import BUDGETS, PEERS, answers
from benchmarks.tuning.training import FOLDER, Runs, Settings
from benchmarks.tuning.workloads import WORKLOADS, Workload

SEEDS, OURS, OWN = range(3), f"Tune, {BUDGETS[0]} runs", "the user's own"
# Answers are trained on a seed that no tuner saw.
_FINAL_SEED = 100
_PLAINLY_WORSE = 1.02


def our_answer(factory: Callable[..., Workload], seed: int) -> tuple[Settings, float]:
    """With what it spent. Delete `*.answer` to ask again."""
    file, space = FOLDER / f"{factory.__name__}-{seed}.answer", WORKLOADS[factory]
    if not file.exists():
        values = tp.run(
            factory,
            tp.Tune(space=tuple(map("=".join, space.items())), budget=BUDGETS[0]),
            seed=seed,
        ).values
        file.write_text(
            json.dumps([{name: values[name] for name in space}, values["search/spent"]])
        )
    settings, spent = json.loads(file.read_text())
    return settings, spent


def final_losses(factory: Callable[..., Workload], seed: int) -> dict[str, float]:
    runs = Runs(factory)
    settings: dict[str, Settings] = {OWN: {}, OURS: our_answer(factory, seed)[0]}
    for peer in PEERS:
        found = answers(peer, runs, WORKLOADS[factory], seed)
        settings |= {f"{peer}, {budget} runs": next(found) for budget in BUDGETS}
    return {name: runs.final(each, _FINAL_SEED + seed) for name, each in settings.items()}


def main() -> None:
    torch.set_num_threads(1)
    losses = {f.__name__: [final_losses(f, seed) for seed in SEEDS] for f in WORKLOADS}
    cases = [case for seeds in losses.values() for case in seeds]
    print(f"| tuner | {' | '.join(losses)} |" + "\n" + "|---" * (1 + len(losses)) + "|")
    for tuner in cases[0]:
        means = (statistics.fmean(case[tuner] for case in seeds) for seeds in losses.values())
        print(f"| {tuner} | {' | '.join(f'{mean:.4g}' for mean in means)} |")
    print("\n| tuner | mean loss, as a share of the user's own | plainly worse |\n|---|---|---|")
    for tuner in cases[0]:
        shares = [case[tuner] / case[OWN] for case in cases]
        worse = sum(share > _PLAINLY_WORSE for share in shares)
        print(f"| {tuner} | {statistics.fmean(shares):.3f} | {worse} of {len(shares)} |")
    spent = [our_answer(factory, seed)[1] for factory in WORKLOADS for seed in SEEDS]
    print(f"\nTune spent from {min(spent):.2f} to {max(spent):.2f} runs.")


if __name__ == "__main__":
    main()
