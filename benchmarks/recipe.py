"""Train each checkup's pasted recipe in full, beside the own rate and the sweep's best."""

import itertools
import math
import statistics
from typing import Any

import torch

import trainprobe as tp
from benchmarks.accuracy.suites import Factory, Suite, parser_for
from benchmarks.accuracy.sweep import batch_loss, train, validate


def train_recipe(factory: Factory, report: tp.Report) -> float:
    """The validation loss after the run that the recipe's own lines set up."""
    assert report.recipe
    torch.manual_seed(0)
    workload = factory(report.values["batch_size"])
    optimizer = workload["optimizer"]
    pasted: dict[str, Any] = {"optimizer": optimizer}
    exec(report.recipe.code, pasted)
    batches = itertools.chain.from_iterable(itertools.repeat(workload["train"]))
    for batch in itertools.islice(batches, pasted["steps"]):
        optimizer.zero_grad()
        batch_loss(workload, batch).backward()
        if "clip" in pasted:
            torch.nn.utils.clip_grad_norm_(workload["model"].parameters(), pasted["clip"])
        optimizer.step()
        pasted["scheduler"].step()
    return validate(workload)


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    suite = Suite(arguments.suite)
    torch.set_num_threads(1)
    print("| workload | rate | batch | its loss | own loss | sweep's best | cost |")
    print("|---|---|---|---|---|---|---|")
    for name, factory in suite.factories(arguments.only).items():
        report = tp.run(factory, tp.Checkup())
        if report.recipe is None:
            print(f"| `{name}` | {report.summary} | | | | | |", flush=True)
            continue
        given: dict[str, Any] = report.workload
        own = train(factory, given["lr"], 0) or math.inf
        swept = suite.read("sweep")[name]["loss_by_log2_lr"].values()
        best = min(statistics.mean(losses) for losses in swept if None not in losses)
        assert report.cost
        work = report.cost.trained_examples + report.cost.evaluated_examples / 3
        size = report.values["batch_size"]
        batch = size if size == given["batch_size"] else f"{given['batch_size']} to {size}"
        print(
            f"| `{name}` | {report.values['lr']} | {batch} | {train_recipe(factory, report):.4g} "
            f"| {own:.4g} | {best:.4g} | {work / (given['steps'] * given['batch_size']):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
