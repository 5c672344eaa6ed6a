"""The sets of workloads, and the tables that are stored for each."""

import argparse
import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Workload = dict[str, Any]
Factory = Callable[..., Workload]
Table = Literal["sweep", "peers", "batch"]

SEEDS = (0, 1, 2)
_MODULES = {"main": "workloads", "held-out": "held_out", "fresh": "fresh", "unseen": "unseen"}


@dataclass(frozen=True)
class Suite:
    name: str

    def factories(self, only: list[str] | None = None) -> dict[str, Factory]:
        module = importlib.import_module(f"benchmarks.accuracy.{_MODULES[self.name]}")
        every = {factory.__name__: factory for factory in module.WORKLOADS}
        if unknown := set(only or ()) - every.keys():
            raise SystemExit(f"No workload {min(unknown)}. Choose from: {', '.join(every)}.")
        return {name: every[name] for name in only or every}

    def read(self, table: Table) -> dict[str, Any]:
        path = self._path(table)
        return json.loads(path.read_text()) if path.exists() else {}

    def write(self, table: Table, content: dict[str, Any]) -> None:
        rows = (f" {json.dumps(key)}: {json.dumps(row)}" for key, row in content.items())
        self._path(table).write_text("{\n" + ",\n".join(rows) + "\n}\n")

    def _path(self, table: Table) -> Path:
        return Path(__file__).parent / "tables" / f"{self.name}.{table}.json"


def parser_for(description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    parser.add_argument("--suite", choices=list(_MODULES), default="main")
    parser.add_argument("--only", nargs="+", help="workload names")
    return parser
