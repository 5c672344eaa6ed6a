"""Run a live checkup on two test workloads of each family, and train its advice in full."""

import statistics
from functools import partial
from typing import Any

import trainprobe as tp
from benchmarks.harness import DATA, Results, choose, parser_for, print_table
from benchmarks.lr.grading import loss_at, mean_losses
from benchmarks.lr.replay import recordings
from benchmarks.workloads.corpus import Entry
from benchmarks.workloads.stacked import final_losses, use_one_thread

_NUMBERS = ("-7", "-8")


def train_recipe(entry: Entry, budget: float | None) -> dict[str, float]:
    report = tp.run(entry, tp.Checkup(ignore_bugs=True, budget=budget), device="cpu")
    lr, size, changes = entry.lr, entry.batch_size, {}
    if report.recipe:
        settings: dict[str, Any] = {each.name: each.value for each in report.recipe.settings}
        lr, size = settings["lr"], settings["batch_size"]
        changes = {"steps": settings["steps"], "clip": settings["clip"]}
        changes |= {"schedule": settings["schedule"]} if "decayed_lr" in report.values else {}
    [loss] = final_losses(entry, [lr], size, **changes)
    return {"loss": loss, "cost": entry.cost_of(report)}


def main() -> None:
    use_one_thread()
    corpus = {r.entry.name: r for r in recordings("test") if r.entry.name.endswith(_NUMBERS)}
    results, rows = Results(DATA / "checkups.jsonl"), []
    parser = parser_for(__doc__)
    parser.add_argument(
        "--budget", type=float, help="without it, these cheap runs get a full sweep"
    )
    args = parser.parse_args()
    for name, each in choose(corpus, args.names).items():
        found = results.get(f"{name} {args.budget}", partial(train_recipe, each.entry, args.budget))
        best, baseline = min(mean_losses(each.truth).values()), loss_at(each.truth, each.entry.lr)
        ratios = (min(loss, each.truth["untrained"]) / best for loss in (found["loss"], baseline))
        rows.append((f"`{name}`", *ratios, found["cost"]))
    means = [statistics.geometric_mean(column) for column in list(zip(*rows, strict=True))[1:]]
    header = ["workload", "with the recipe", "baseline", "cost"]
    print_table(header, [*sorted(rows), ("geometric mean", *means)])


if __name__ == "__main__":
    main()
