"""What logging costs the training loop, and the disk."""

import contextlib
import random
import sqlite3
import time
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.speed import Row, server
from tests.support.service import TOKEN
from trainprobe_client import track

CALLS, METRICS, STEPS = 20_000, 500, 1000


def measure() -> Iterator[Row]:
    with server() as team:
        for what, value in {"a float": 0.5, "a tensor": torch.ones(())}.items():
            with track(url=team.url, token=TOKEN) as run:
                began = time.perf_counter()
                for _ in range(CALLS):
                    run.log({"loss": value})
                each = 1e6 * (time.perf_counter() - began) / CALLS
            yield f"`log` of {what}", f"{each:.1f} µs"
        before = _database_bytes(team)
        with track(url=team.url, token=TOKEN, exit_seconds=300) as run:
            for _ in range(STEPS):  # random doubles compress worst
                run.log({f"metric{number}": random.random() for number in range(METRICS)})
        each = (_database_bytes(team) - before) / (METRICS * STEPS)
        yield "SQLite's file, for each point", f"{each:.1f} bytes"


def _database_bytes(team: Any) -> int:
    """The file's size once its log is written back, with any free pages."""
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with contextlib.closing(sqlite3.connect(team.folder / "home/trainprobe.db")) as database:
        return int(database.execute(query).fetchone()[0])
