"""Find a workload's critical batch size the slow way.

    python -m benchmarks.batch.sweep [--suite fresh] [--only NAME ...]

It is the size that needs twice the examples of the most frugal one: a tuned run at that size on
the workload's whole budget only matches the best tuned run on half of it.
"""

import math
import statistics
from functools import cache
from typing import Any

import torch

from benchmarks.accuracy.suites import SEEDS, Factory, Suite, parser_for
from benchmarks.accuracy.sweep import train

_FEWEST_STEPS = 16


def tuned(factory: Factory, size: int, examples: int, power: int) -> tuple[float, int]:
    """The mean final loss at the best rate, found by climbing from 2**power, and that power."""

    @cache
    def loss(power: int, seed: int) -> float:
        final = train(lambda: factory(size) | {"steps": examples // size}, 2.0**power, seed)
        return math.inf if final is None else final

    while (best := min((power - 1, power, power + 1), key=lambda p: loss(p, 0))) != power:
        power = best
    means = {p: statistics.mean(loss(p, seed) for seed in SEEDS) for p in (power - 1, power)}
    return min(means.values()), min(means, key=means.__getitem__)


def sweep(factory: Factory, power: int) -> dict[str, Any] | None:
    """`None` if the first size already loses to half the examples, or if none ever does."""
    workload = factory()
    own = workload["train"].batch_size
    examples = workload["steps"] * own
    on_half = min(tuned(factory, size, examples // 2, power - 1)[0] for size in (own // 4, own))
    table: dict[int, tuple[float, int]] = {}
    size = own // 2
    while not table or table[size // 2][0] <= on_half:
        if examples // size < _FEWEST_STEPS:
            return None
        table[size] = _, power = tuned(factory, size, examples, power)
        size *= 2
    if len(table) == 1:
        return None
    worse, better = table[size // 2][0], table[size // 4][0]
    return {
        "critical_batch_size": round(size // 4 * 2 ** ((on_half - better) / (worse - better))),
        "best_loss_on_half": on_half,
        "loss_and_log2_lr_by_batch": table,
    }


def best_power(runs: dict[str, list[Any]]) -> int:
    finished = [power for power in runs if None not in runs[power]]
    return int(min(finished, key=lambda power: statistics.mean(runs[power])))


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    suite = Suite(arguments.suite)
    for name, factory in suite.factories(arguments.only).items():
        found = sweep(factory, best_power(suite.read("sweep")[name]["loss_by_log2_lr"]))
        if found:
            suite.write("batch", suite.read("batch") | {name: found})
        print(name, found or "has no critical size in the range that is swept", flush=True)


if __name__ == "__main__":
    main()
