"""What a job's files and console cost the server and the worker."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed import Row, server

FILES, MEGABYTES, IGNORED = 5000, 100, 100_000
WRITES = f"for n in range({FILES}): open(f'{{n}}.json', 'w').write(str(n))"
PRINTS = f"for n in range({MEGABYTES * 10_000}): print(f'step {{n:>9}} loss 0.25'.ljust(99, '.'))"


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), server() as team:
        Path(".gitignore").write_text("data/\n")
        for isolation in ("mount", "copy"):
            worker = team.start_worker(isolation=isolation)
            _seconds_of(team, "true")
            if isolation == "mount":
                yield from _processor_time(team, worker)
            yield _ignored_data(team, isolation)
            worker.stop()


def _processor_time(team: Any, worker: Any) -> Iterator[Row]:
    def cost(daemon: Any, code: str) -> float:
        """The CPU time that a job costs the daemon, without the job's processes."""
        own = [top := daemon.family()[0], *top.children()]
        before = sum(sum(each.cpu_times()[:2]) for each in own)
        _seconds_of(team, "python", "-c", code)
        return float(sum(sum(each.cpu_times()[:2]) for each in own) - before)

    yield f"the server's CPU for {FILES:,} small files", f"{cost(team.server, WRITES):.1f} s"
    yield "the worker's CPU for a MB of console lines", f"{cost(worker, PRINTS) / MEGABYTES:.3f} s"


def _ignored_data(team: Any, isolation: str) -> Row:
    def median() -> float:
        return sorted(_seconds_of(team, "true") for _ in range(5))[2]

    without = median()
    with tempfile.TemporaryDirectory(dir=".") as data:
        for number in range(IGNORED):
            (folder := Path(data, str(number % 200))).mkdir(exist_ok=True)
            (folder / str(number)).write_text("row")
        Path(data).rename("data")
        added = median() - without
        Path("data").rename(data)
    what = f"{IGNORED:,} ignored files, with isolation `{isolation}`"
    return what, f"{added:+.2f} s, on a job of {without:.2f} s"


def _seconds_of(team: Any, *command: str) -> float:
    run = team.client.wait(team.client.launch(command).id)
    assert run.state == "succeeded", run.failure
    return float((run.ended_at - run.started_at).total_seconds())
