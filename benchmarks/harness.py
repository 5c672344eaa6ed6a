"""What every benchmark shares: choosing by name, long jobs that resume, and printing a table."""

import argparse
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

#: Public data and unfinished work. Git ignores it.
DATA = Path(__file__).parent / ".data"
Item = TypeVar("Item")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    parser.add_argument("names", nargs="*", help="only these; all by default")
    return parser


def choose(items: Mapping[str, Item], names: Sequence[str]) -> dict[str, Item]:
    if unknown := set(names) - items.keys():
        raise SystemExit(f"There is no {min(unknown)}. Choose from: {', '.join(items)}.")
    return {name: items[name] for name in names or items}


class Results:
    """Results by key, in a file of JSON lines. Each is saved as soon as it is known, so a job that
    is started again carries on. Delete the file to start afresh."""

    def __init__(self, path: Path) -> None:
        self._path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.saved: dict[str, Any] = dict(map(json.loads, lines))

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.saved:
            line = json.dumps([key, compute()])
            DATA.mkdir(exist_ok=True)
            with FileLock(DATA / f"{self._path.name}.lock"), self._path.open("a") as file:
                print(line, file=file)
            self.saved[key] = json.loads(line)[1]
        return self.saved[key]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
