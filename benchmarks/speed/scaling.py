"""What ten times the work costs in time and in memory."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

import trainprobe as tp
from benchmarks.speed import row, seconds, server, store_points, store_runs


def measure() -> Iterator[str]:
    cases: dict[str, tuple[Callable[[int], tuple[float, float]], int]] = {
        "points, stored and viewed; the server's memory": (_points, 50_000),
        "runs, searched and listed; the server's memory": (_runs, 1000),
        "layers under `OptimizerStats`; Python's peak memory": (_layers, 20),
    }
    for what, (case, small) in cases.items():
        (time_before, memory_before), (time_after, memory_after) = case(small), case(10 * small)
        slower, larger = time_after / time_before, memory_after / memory_before
        measured = f"{slower:.1f}x the time, {larger:.1f}x the memory"
        yield row(f"{10 * small:,} against {small:,} {what}", measured)


def _points(count: int) -> tuple[float, float]:
    with server() as team:
        stored = seconds(partial(store_points, team, "points", count))
        viewed = seconds(lambda: team.http.get("/api/v1/runs/points/view").json(), 3)
        return stored + viewed, team.server.family()[0].memory_info().rss


def _runs(count: int) -> tuple[float, float]:
    with server() as team:
        store_runs(team, count)
        listed = seconds(lambda: team.http.get("/api/v1/runs?q=run&sort=name").json(), 9)
        return listed, team.server.family()[0].memory_info().rss


def _layers(count: int) -> tuple[float, float]:
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(count)))
    batch = torch.randn(8, 16), torch.randn(8, 16)
    workload = {"model": model, "optimizer": torch.optim.Adam(model.parameters())}
    probe = partial(
        tp.run, workload | {"train": [batch], "loss": nn.MSELoss()}, tp.OptimizerStats(steps=20)
    )
    taken = seconds(probe, 3)
    tracemalloc.start()
    probe()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return taken, peak
