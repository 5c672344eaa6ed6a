"""`make bench`: each speed beside its peer or baseline, measured in one run.

make bench                      all of them
make bench ARGS="library load"  some
make bench ARGS=accuracy        the slow checks of the probes' answers
"""

import importlib
import os
import subprocess
import sys
import tempfile

SPEED = (
    "library",
    "scripts",
    "memory",
    "monitor",
    "store",
    "moving_in",
    "size",
    "table",
    "service",
    "dashboard",
    "load",
    "scaling",
    "launch",
    "study",
)
ACCURACY = (
    "corpus.score",
    "accuracy.score peers",
    "accuracy.score LrRange",
    "accuracy.score LrSearch",
    "accuracy.score LrSearch --suite unseen",
    "batch.score BatchSearch",
    "batch.score BatchSearch --suite fresh",
    "batch.smith",
    "recipe",
    "tuning",
)


def main(names: list[str]) -> None:
    if unknown := set(names) - {*SPEED, "accuracy"}:
        raise SystemExit(f"No benchmark {min(unknown)}. Choose from: {', '.join(SPEED)}, accuracy.")
    for name in names or SPEED:
        print(f"\n## {name}", flush=True)
        if name in ("accuracy", "monitor"):
            for command in ACCURACY if name == "accuracy" else [name]:
                subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()], check=True)
            continue
        with tempfile.TemporaryDirectory() as os.environ["TRAINPROBE_HOME"]:
            for row in importlib.import_module(f"benchmarks.speed.{name}").measure():
                print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
