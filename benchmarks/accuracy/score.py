"""Score recommended learning rates against the full sweeps.

    python -m benchmarks.accuracy.score LrSearch    ask trainprobe, at its defaults; or LrRange
    python -m benchmarks.accuracy.score peers       the stored answers of the other finders

`grading.py` defines a hit. Cost is the work asked of the workload, in full training runs: an
example counts 1 with gradients and 1/3 without, so evaluation counts too.
"""

import json
import math
import statistics
from typing import Any

import torch

import trainprobe as tp
from benchmarks.accuracy.grading import Answers, Truth, band_holds, judge, summary
from benchmarks.accuracy.suites import SEEDS, Factory, Suite, Workload, parser_for
from benchmarks.accuracy.sweep import batch_loss
from trainprobe.options import Probe
from trainprobe.options.lr_range import LrRange
from trainprobe.options.lr_search import LrSearch

PROBES: dict[str, Probe] = {"LrRange": LrRange(), "LrSearch": LrSearch()}


def ask(factory: Factory, probe: Probe, seed: int) -> tuple[dict[str, Any], float]:
    """The probe's values, and their cost as metered outside it."""
    spent, default = 0.0, factory()
    size = default["train"].batch_size
    one_run = default["steps"] * size

    def metered(batch_size: int = size) -> Workload:
        workload = factory(batch_size)

        def step(model: torch.nn.Module, batch: Any) -> torch.Tensor:
            nonlocal spent
            spent += len(batch[0]) / one_run / (1 if torch.is_grad_enabled() else 3)
            return batch_loss(workload | {"model": model}, batch)

        return workload | {"loss": None, "step": step}

    try:
        return dict(tp.run(metered, probe, seed=seed, device="cpu").values), spent
    except tp.ProbeError as error:
        print(f"{factory.__name__}, seed {seed}: {error}")
        return {}, spent


def show_peers(truths: dict[str, Truth], peers: dict[str, Answers]) -> None:
    """The peers aim at no stated schedule, so also show each with its luckiest constant factor."""
    constant: Answers = {name: [1.0] for name in truths}
    for peer, answers in (peers | {"a constant": constant}).items():
        scales = [2 ** (half / 2) for half in range(-30, 21)]
        rescaled = max(summary(truths, answers, scale)["hits"] for scale in scales)
        figures = summary(truths, answers) if peer in peers else {}
        cells = [f"{name} {figure:.2f} " for name, figure in figures.items()]
        print(f"{peer:16} hits at the best rescaling {rescaled:.2f}; as given:", *cells)


def show_probe(
    truths: dict[str, Truth], factories: dict[str, Factory], probe: Probe, seeds: list[int]
) -> None:
    answers: Answers = {}
    costs: list[float] = []
    held, widths = [], []
    for name, truth in truths.items():
        found, spent = zip(*(ask(factories[name], probe, seed) for seed in seeds), strict=True)
        answers[name] = [values.get("lr") for values in found]
        costs += spent
        for values in found:
            low, high = values.get("lr_low"), values.get("lr_high")
            held.append(bool(low and high) and band_holds(truth, low, high))
            widths.append(high / low if low and high else math.inf)
        verdicts = [judge(truth, lr) for lr in answers[name]]
        cells = [f"{miss:6.1f}x{' unsafe' * unsafe}" for miss, unsafe in verdicts]
        print(f"{name:24} cost {max(spent):.2f}  miss", *cells, flush=True)
    figures = summary(truths, answers)
    figures |= {"mean cost": statistics.mean(costs), "max cost": max(costs)}
    if isinstance(probe, LrSearch):
        figures |= {"band": statistics.mean(held), "band width": statistics.median(widths)}
    print(json.dumps({name: round(figure, 3) for name, figure in figures.items()}))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("finder", choices=["peers", *PROBES])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(SEEDS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    suite = Suite(arguments.suite)
    factories, swept = suite.factories(arguments.only), suite.read("sweep")
    truths = {name: swept[name] for name in factories}
    if arguments.finder == "peers":
        show_peers(truths, suite.read("peers"))
    else:
        show_probe(truths, factories, PROBES[arguments.finder], arguments.seeds)


if __name__ == "__main__":
    main()
