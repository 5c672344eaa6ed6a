"""Record the workloads that `recordings.zip` lacks. Each is saved as it ends.

NAME.json holds what is known before any trial, and the losses of range tests. NAME.npz holds, for
the real run and for its schedule compressed into 1/8, 1/16 ... of its steps, arrays by learning
rate and then by seed:

    STEPS/powers       log2 of the learning rates
    STEPS/scores       the final loss on each validation batch
    STEPS/curve        the mean training loss in each of up to 16 stretches
    STEPS/validation   the real run only: the validation loss after each tenth of it
"""

import io
import json
import math
import shutil
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

import trainprobe as tp
from benchmarks.harness import DATA, choose, parser_for
from benchmarks.workloads.corpus import SEEDS, Entry, Workload, entries
from benchmarks.workloads.stacked import Stack, use_one_thread
from trainprobe.engine.schedules import ScheduleShape
from trainprobe.options import Probe
from trainprobe.probes.lr_model.facts import facts_of
from trainprobe.session import open_context

ARCHIVE = Path(__file__).with_name("recordings.zip")
Arrays = dict[str, np.ndarray]


def _train(workloads: list[Workload], powers: list[int], shares: list[float]) -> dict[int, Arrays]:
    stack, steps = Stack(workloads, [2.0**power for power in powers]), len(shares)
    is_real = steps == workloads[0]["steps"]
    tenths = {steps * tenth // 10 for tenth in range(1, 11)} if is_real else set()
    losses, validation = torch.empty(steps, len(powers) * len(SEEDS)), []
    torch.manual_seed(0)
    for step, share in enumerate(shares):
        losses[step] = stack.step(share)
        if step + 1 in tenths:
            validation.append(stack.validate().mean(1))
    stretches = losses.tensor_split(min(16, steps))
    found = {"scores": stack.validate(), "curve": torch.stack([s.mean(0) for s in stretches], 1)}
    if is_real:
        found["validation"] = torch.stack(validation, 1)
    return {
        power: {name: rows.split(len(SEEDS))[place].numpy() for name, rows in found.items()}
        for place, power in enumerate(powers)
    }


def _sweep(
    workloads: list[Workload], shares: list[float], powers: set[int], margins: tuple[int, int]
) -> tuple[int, Arrays]:
    """The best power and the runs, with the sweep widened to `margins` powers on either side."""
    runs: dict[int, Arrays] = {}
    for _ in range(4):  # where the loss is flat, widening would never end
        if new := sorted(powers - runs.keys()):
            runs |= _train(workloads, new, shares)
        means = {power: float(run["scores"].mean(dtype=float)) for power, run in runs.items()}
        best = min(sorted(means), key=lambda p: means[p] if math.isfinite(means[p]) else math.inf)
        powers = set(range(best - margins[0], best + margins[1] + 1))
    arrays = {name: np.stack([runs[p][name] for p in sorted(runs)]) for name in runs[best]}
    return best, arrays | {"powers": np.array(sorted(runs))}


def record(entry: Entry) -> Arrays:
    workloads = [entry.build(seed) for seed in SEEDS]
    schedule = ScheduleShape(workloads[0]["schedule"], entry.steps, workloads[0]["optimizer"][0])
    recording = {"untrained": Stack(workloads, [entry.lr]).validate().numpy()}
    baseline = math.log2(entry.lr)
    best = round(baseline) + 3
    for rung in (*range(10, 2, -1), 0):
        if (steps := round(entry.steps / 2**rung)) < 4:
            continue
        # Short trials are cheap, so they cover every learning rate that a search may start from.
        below, above = (9, 6) if rung > 5 else (5, 3) if rung else (5, 2)
        powers = set(range(best - below, best + above + 1))
        if rung > 5:
            powers |= set(
                range(min(*powers, round(baseline) - 2), max(*powers, round(baseline) + 2) + 1)
            )
        elif not rung:
            powers |= {math.floor(baseline), math.ceil(baseline)}
        margins = (5, 4) if rung > 5 else (3, 2) if rung else (2, 2)
        best, arrays = _sweep(workloads, schedule.compressed(steps), powers, margins)
        recording |= {f"{steps}/{name}": array for name, array in arrays.items()}
    return recording


def describe(entry: Entry) -> dict[str, object]:
    with open_context(
        entry, Probe(kind="facts"), {}, seed=0, device="cpu", cache=None, emit=lambda _: None
    ) as context:
        facts = asdict(facts_of(context))
    reports = (tp.run(entry, tp.LrRange(), seed=seed, device="cpu") for seed in SEEDS[:2])
    curves = [[float(f"{loss:.5g}") for loss in r.series["range"]["loss"]] for r in reports]
    return {"facts": facts, "range_tests": curves}


def save(name: str, arrays: Arrays, description: dict[str, object]) -> None:
    """Write to a copy of the archive, so that being stopped cannot damage it."""
    np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **arrays)
    with FileLock(DATA / "recordings.lock"):
        with zipfile.ZipFile(copy := shutil.copy(ARCHIVE, DATA), "a") as archive:
            archive.writestr(f"{name}.npz", packed.getvalue())
            archive.writestr(f"{name}.json", json.dumps(description), zipfile.ZIP_DEFLATED)
        Path(copy).replace(ARCHIVE)


def main() -> None:
    use_one_thread()
    DATA.mkdir(exist_ok=True)
    every = {entry.name: entry for entry in entries()}
    for name, entry in choose(every, parser_for(__doc__).parse_args().names).items():
        if not zipfile.Path(ARCHIVE, f"{name}.npz").exists():
            save(name, record(entry), describe(entry))
            print(name, flush=True)


if __name__ == "__main__":
    main()
