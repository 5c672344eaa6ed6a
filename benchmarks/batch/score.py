"""Score the critical batch size against the sweeps.

    python -m benchmarks.batch.score [BatchSearch | NoiseScale] [--suite fresh]

A hit is within 2x. Cost is the work asked of the workload, in full training runs, timing included.
"""

import json
import math
import statistics
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.score import ask
from benchmarks.accuracy.suites import SEEDS, Suite, parser_for
from trainprobe.options.batch_search import BatchSearch
from trainprobe.options.noise_scale import NoiseScale

PROBES = {
    "BatchSearch": (BatchSearch(), "critical_batch_size"),
    "NoiseScale": (NoiseScale(), "noise_scale"),
}


def miss(found: float | None, swept: float) -> float:
    return max(found / swept, swept / found) if found else math.inf


def rate_miss(values: dict[str, Any], truth: dict[str, Any]) -> float:
    """Against the sweep's best rate at the advised size, or at the nearest that was swept."""
    if not values.get("lr"):
        return math.inf
    table = truth["loss_and_log2_lr_by_batch"]
    sizes, powers = np.log2([int(size) for size in table]), [row[1] for row in table.values()]
    return miss(values["lr"], 2 ** float(np.interp(math.log2(values["batch_size"]), sizes, powers)))


def interval_holds(values: dict[str, Any], swept: int) -> bool:
    return bool(values.get("critical_low")) and (
        values["critical_low"] <= swept <= values["critical_high"]
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("probe", choices=PROBES, nargs="?", default="BatchSearch")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(SEEDS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    suite = Suite(arguments.suite)
    (probe, value), table = PROBES[arguments.probe], suite.read("batch")
    if not table:
        raise SystemExit(f"First run: python -m benchmarks.batch.sweep --suite {suite.name}")
    if unknown := set(arguments.only or ()) - table.keys():
        raise SystemExit(f"{min(unknown)} has not been swept. Choose from: {', '.join(table)}.")
    misses, costs, held, rate_misses, sizes = [], [], [], [], []
    for name, factory in suite.factories(arguments.only or list(table)).items():
        sizes.append(swept := table[name]["critical_batch_size"])
        answers, spent = zip(*(ask(factory, probe, seed) for seed in arguments.seeds), strict=True)
        found = [values.get(value) for values in answers]
        costs += spent
        misses += [miss(size, swept) for size in found]
        held += [interval_holds(values, swept) for values in answers]
        rate_misses += [rate_miss(values, table[name]) for values in answers]
        print(f"{name:24} swept {swept:5}  found", *(s and round(s) for s in found), flush=True)
    figures = {
        "hits": statistics.mean(factor <= 2 for factor in misses),
        "median miss": statistics.median(misses),
        "mean cost": statistics.mean(costs),
        "max cost": max(costs),
        "hits of the luckiest constant": max(
            statistics.mean(miss(2 * guess, swept) <= 2 for swept in sizes) for guess in sizes
        ),
    }
    if isinstance(probe, BatchSearch):
        figures["interval holds"] = statistics.mean(held)
        figures["rate within 2x"] = statistics.mean(factor <= 2 for factor in rate_misses)
    print(json.dumps({name: round(figure, 3) for name, figure in figures.items()}))


if __name__ == "__main__":
    main()
