"""`--guard` on the corpus: `healthy` runs, runs with a `high-lr`, and runs with bad `batches`.

A run is wrecked if it makes under half of the progress of its healthy twin, from the untrained
loss. It is saved if, guarded, it makes nine tenths. Delete .data/guard.jsonl to start afresh.
"""

import math
import multiprocessing
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from benchmarks.guard.training import FAULTS
from benchmarks.harness import DATA, Results, choose, parser_for, print_table
from benchmarks.lr.grading import mean_losses
from benchmarks.lr.replay import Recording, recordings
from tests.support.applying import trained

_MAX_STEPS, _RUNS_PER_FAULT = 2000, 4
_RESULTS = Results(DATA / "guard.jsonl")
_HEADER = ["workload", "optimizer", "trouble", "healthy", "unguarded", "guarded", "saved", "events"]
Row = list[object]


def _run(each: Recording, power: int, fault: str | None = None, *, guard: bool = False) -> Any:
    call = f"train({each.entry.name!r}, {2.0**power}, {fault!r})"

    def compute() -> dict[str, Any]:
        code = f"from benchmarks.guard.training import train\nresult = {call}"
        run = trained(f"torch.set_flush_denormal(True)\n{code}", guard=guard)
        marks = [e.text["event"][0] for e in run.events if e.type == "rows"]
        before, after = (math.nan, math.nan) if run.failure else run.result
        return {"before": before, "after": after, "events": Counter(marks)}

    return _RESULTS.get(f"{call} {guard=}", compute)


def _corpus() -> list[Recording]:
    every = recordings("fit", "validation")
    return [r for r in every if r.entry.steps <= _MAX_STEPS and "minilm" not in r.entry.name]


def _best(each: Recording) -> int:
    losses = mean_losses(each.truth)
    return min(losses, key=losses.__getitem__)


def _events(run: dict[str, Any]) -> str:
    return ", ".join(f"{count} {name}" for name, count in run["events"].items())


def _compare(each: Recording, power: int, fault: str | None) -> Iterator[Row]:
    """Yield the run's row, if it is wrecked without the guard."""
    twin, bare = _run(each, _best(each)), _run(each, power, fault)
    progress = twin["before"] - twin["after"]
    if progress > 0 and not twin["before"] - bare["after"] >= progress / 2:
        guarded = _run(each, power, fault, guard=True)
        is_saved = twin["before"] - guarded["after"] >= 0.9 * progress
        trouble = fault or f"{2 ** (power - _best(each))}x the best lr"
        losses = [run["after"] for run in (twin, bare, guarded)]
        entry = each.entry
        yield [entry.name, entry.optimizer, trouble, *losses, is_saved, _events(guarded)]


def healthy() -> None:
    """Train at a full sweep's best learning rate, which is nearer to diverging than most are."""
    runs = {r.entry.name: _run(r, _best(r), guard=True) for r in _corpus()}
    alarms = [r for r in _corpus() if runs[r.entry.name]["events"]]
    rows = (
        [r.entry.name, _run(r, _best(r))["after"], run["after"], _events(run)]
        for r in alarms
        for run in [runs[r.entry.name]]
    )
    print_table(
        [f"{len(alarms)} of {len(runs)} had an event", "unguarded", "guarded", "events"], rows
    )


def high_lr() -> None:
    """Train one of each family at the lowest learning rate that wrecked its training loss.

    The validation loss would also choose runs that only overfit.
    """
    families = {}
    for each in _corpus():
        powers, curves = (each.arrays[f"{each.entry.steps}/{key}"] for key in ("powers", "curve"))
        ends = dict(zip(powers.tolist(), curves[:, :, -1].mean(1), strict=True))
        halfway = (each.truth["untrained"] + ends[_best(each)]) / 2
        if high := [p for p, end in ends.items() if p > _best(each) and not end <= halfway]:
            families[each.entry.family.name] = each, min(high)
    rows = (row for each, power in families.values() for row in _compare(each, power, None))
    print_table(_HEADER, rows)


def batches() -> None:
    """Each fault on the first few families that it wrecks, beginning at another one each time."""
    # The inputs of the others are indices, which cannot be scaled.
    kinds = ("image", "signal", "table", "teacher")
    families = {r.entry.family.name: r for r in _corpus() if r.entry.name.startswith(kinds)}
    ordered = list(families.values())

    def rows() -> Iterator[Row]:
        for place, fault in enumerate(FAULTS):
            turn = ordered[place * _RUNS_PER_FAULT :] + ordered[: place * _RUNS_PER_FAULT]
            wrecked = (row for each in turn for row in _compare(each, _best(each), fault))
            yield from islice(wrecked, _RUNS_PER_FAULT)

    print_table(_HEADER, rows())


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["torch._dynamo", "benchmarks.guard.__main__"])
    groups = {"batches": batches, "high-lr": high_lr, "healthy": healthy}
    for group in choose(groups, parser_for(__doc__).parse_args().names).values():
        group()
