"""One tracker's run, in a process of its own: `python _logging_loop.py TRACKER WORK`.

It prints, as JSON, the run's id, the seconds inside `log`, and the CPU seconds from the first `log`
until the run has finished, with those of the tracker's helper processes.
"""

import importlib
import json
import sys
import time
from typing import Any

import numpy as np
import psutil

#: Steps, metrics in each, the steps from one image to the next, its side, and a step's own seconds.
WORK = {
    "metrics": (2000, 100, 0, 0, 0.01),
    "images": (300, 0, 1, 256, 0.05),
    "large": (100_000, 10, 100, 64, 0),
}


def picture(random: np.random.Generator, side: int) -> Any:
    """Smooth with a little noise, as a photograph is."""
    waves = np.sin(np.add.outer(np.arange(side), np.arange(side))[..., None] * random.random(3) / 9)
    return (128 + 100 * waves + random.normal(0, 4, waves.shape)).astype(np.uint8)


def cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def main(name: str, work: str) -> None:
    steps, metrics, every, side, pause = WORK[work]
    random, tracker = np.random.default_rng(0), importlib.import_module(name)
    keys = [f"metric{number}" for number in range(metrics)]
    rows = [dict(zip(keys, row, strict=True)) for row in random.random((steps, metrics)).tolist()]
    pictures = [picture(random, side) for _ in range(steps // every if every else 0)]
    run = (
        tracker.track(exit_seconds=600) if hasattr(tracker, "track") else tracker.init(project=work)
    )
    time.sleep(3)  # starting is not measured
    inside, cpu = 0.0, cpu_seconds()
    for step, row in enumerate(rows):
        began = time.perf_counter()
        if every and step % every == 0:
            row["sample"] = tracker.Image(pictures[step // every])
        run.log(row, step=step)
        inside += time.perf_counter() - began
        if pause:
            time.sleep(pause)
    run.finish()
    print(
        json.dumps({"id": run.id, "inside": inside / steps, "cpu": (cpu_seconds() - cpu) / steps})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
