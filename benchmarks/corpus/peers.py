"""Ask the other finders about the test families' workloads that have one optimizer, as they need.

    python -m benchmarks.corpus.peers

Run it in an environment of its own, made from `benchmarks/accuracy/peers-requirements.txt`.
"""

import json
from functools import partial
from pathlib import Path

from benchmarks.accuracy.peers import ask_all
from benchmarks.accuracy.suites import Factory, Workload
from benchmarks.corpus.workloads import Entry, entries

PEERS_FILE = Path(__file__).with_name("peers.json")


def _with_one_optimizer(entry: Entry) -> Workload:
    workload = entry()
    return workload | {"optimizer": workload["optimizer"][0]}


def main() -> None:
    factories: dict[str, Factory] = {
        entry.name: partial(_with_one_optimizer, entry)
        for entry in entries()
        if entry.family.is_test and entry.optimizer not in ("Muon", "SparseAdam")
    }
    PEERS_FILE.write_text(json.dumps(ask_all(factories, seeds=[0])) + "\n")


if __name__ == "__main__":
    main()
