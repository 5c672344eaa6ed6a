"""Store what is known of each recorded workload before any trial, and its range tests.

    python -m benchmarks.corpus.describe

Run it with `--again` after a change to `RunFacts`.
"""

import json
import sys
from dataclasses import asdict

import torch

import trainprobe as tp
from benchmarks.accuracy.suites import SEEDS
from benchmarks.corpus.record import RECORDINGS
from benchmarks.corpus.workloads import Entry, entries
from trainprobe.options import Probe
from trainprobe.probes.lr_model.facts import facts_of
from trainprobe.session import open_context


def describe(entry: Entry) -> dict[str, object]:
    with open_context(
        entry, Probe(kind="facts"), {}, seed=0, device="cpu", cache=None, emit=lambda _: None
    ) as context:
        facts = asdict(facts_of(context))
    reports = (tp.run(entry, tp.LrRange(), seed=seed, device="cpu") for seed in SEEDS[:2])
    curves = [[float(f"{loss:.5g}") for loss in r.series["range"]["loss"]] for r in reports]
    return {"facts": facts, "range_tests": curves}


def main() -> None:
    torch.set_num_threads(1)
    for entry in entries():
        path = RECORDINGS / f"{entry.name}.json"
        if path.with_suffix(".npz").exists() and ("--again" in sys.argv or not path.exists()):
            path.write_text(json.dumps(describe(entry), separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
