"""Score the critical batch size against sweeps of the corpus's held-out workloads.

The critical size needs twice the examples of the most efficient one: a tuned run at that size on
the workload's full budget only matches the best tuned run on half of it. A hit is within 2x of
it. The sweeps are stored in `sweeps.jsonl`, and any that is missing there is made first.
"""

import math
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

import trainprobe as tp
from benchmarks.harness import DATA, Results, choose, parser_for, print_table
from benchmarks.lr.replay import Recording, recordings
from benchmarks.workloads.corpus import SEEDS, Entry
from benchmarks.workloads.stacked import final_losses, use_one_thread

PROBES = {"BatchSearch": "critical_batch_size", "NoiseScale": "noise_scale"}
_MIN_STEPS, _PER_FAMILY = 16, 2


def tuned(entry: Entry, size: int, examples: int, power: int) -> tuple[float, int]:
    """The final loss at the best learning rate, found by climbing from 2**power, and that power."""
    losses: dict[int, float] = {}
    while new := [p for p in (power - 1, power, power + 1) if p not in losses]:
        found = final_losses(entry, [2.0**p for p in new], size, steps=examples // size)
        losses |= dict(zip(new, found, strict=True))
        power = min(sorted(losses), key=losses.__getitem__)
    return losses[power], power


def critical_size(recording: Recording) -> int | None:
    """`None` if the first size already loses to half the examples, or if none ever does."""
    entry, power = recording.entry, round(recording.best_power)
    baseline, examples = entry.batch_size, recording.run_examples
    on_half = min(tuned(entry, size, examples // 2, power)[0] for size in (baseline // 4, baseline))
    size, better = baseline // 2, None
    while examples // size >= _MIN_STEPS:
        loss, power = tuned(entry, size, examples, power)
        if loss > on_half:
            if better is None:
                return None
            return int(size // 2 * 2 ** ((on_half - better) / (loss - better)))
        size, better = 2 * size, loss
    return None


def ask(entry: Entry, probe: str, seed: int) -> tuple[object, float]:
    """The size, and its cost in runs."""
    report = tp.run(entry, getattr(tp, probe)(), seed=seed, device="cpu")
    return report.values.get(PROBES[probe]), entry.cost_of(report)


def is_hit(found: float | None, swept: int) -> bool:
    return bool(found and abs(math.log2(found / swept)) <= 1)


def is_sweepable(entry: Entry) -> bool:
    """More examples do not help a run that overfits. The contrastive loss needs batches of 16."""
    return 700 <= entry.steps <= 4000 and entry.passes <= 10 and "contrastive" not in entry.name


def workloads() -> dict[str, Recording]:
    """The first few of each held-out family that can be swept."""
    families = defaultdict(list)
    for each in recordings("validation"):
        if is_sweepable(each.entry):
            families[each.entry.family].append(each)
    return {each.entry.name: each for row in families.values() for each in row[:_PER_FAMILY]}


def main() -> None:
    use_one_thread()
    corpus = choose(workloads(), parser_for(__doc__).parse_args().names)
    sweeps = Results(Path(__file__).with_name("sweeps.jsonl"))
    answers = Results(DATA / "batch.jsonl")
    found = {name: sweeps.get(name, partial(critical_size, each)) for name, each in corpus.items()}
    swept = {name: size for name, size in found.items() if size}
    rows = []
    for probe in PROBES:
        asked = [
            (*answers.get(f"{name} {probe} {s}", partial(ask, corpus[name].entry, probe, s)), size)
            for name, size in swept.items()
            for s in SEEDS
        ]
        hits = sum(is_hit(answer, size) for answer, _, size in asked)
        rows.append((probe, f"{hits} of {len(asked)}", statistics.fmean(a[1] for a in asked)))
    sizes = sorted(swept.values())
    hits, guess = max((sum(is_hit(2 * low, size) for size in sizes), 2 * low) for low in sizes)
    rows.append((f"always {guess}, the luckiest guess", f"{hits} of {len(sizes)}", 0))
    print_table([f"critical sizes from {sizes[0]} to {sizes[-1]}", "hits", "mean cost"], rows)


if __name__ == "__main__":
    main()
