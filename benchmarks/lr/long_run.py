"""Time a default checkup of a real script, and then train its advice beside the original.

    python -m benchmarks.lr.long_run train.py --epochs 3

It works in the current folder, and both commands write there as they always do. Compare the final
losses that they print.
"""

import argparse
import shlex
import subprocess
import time

import trainprobe as tp
from trainprobe.reporting.events import AnyEvent, Summary
from trainprobe.words import duration


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("script")
    parser.add_argument("args", nargs=argparse.REMAINDER, help="the script's own")
    given = parser.parse_args()
    script, began = tp.Script(given.script, given.args), time.monotonic()

    def show(event: AnyEvent) -> None:
        if isinstance(event, Summary) and not event.stage:
            print(f"After {duration(time.monotonic() - began)}: {event.text}", flush=True)

    report = tp.run(script, tp.Checkup(), on_event=show)
    report.show()
    if not (report.recipe and report.recipe.command):
        raise SystemExit("The checkup gave no command to train.")
    for command in dict.fromkeys([script.command, report.recipe.command]):  # they may be the same
        print(f"$ {command}", flush=True)
        began = time.monotonic()
        subprocess.run(shlex.split(command), check=True)
        print(f"That took {duration(time.monotonic() - began)}.", flush=True)


if __name__ == "__main__":
    main()
