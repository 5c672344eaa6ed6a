"""A search on four slots against one, with steps that sleep so that cores do not limit it."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import Row, server
from tests.support import eventually
from tests.support.toys import SOURCE

STEPS, PAUSE = 32_768, 0.2
# Evaluating a batch takes a third of a training step.
_SOURCE = SOURCE.replace("train=train,", f"train=train, steps={STEPS},").replace(
    "time.sleep(pause)", "time.sleep(pause if torch.is_grad_enabled() else pause / 3)"
)


def measure() -> Iterator[Row]:
    with ThreadPoolExecutor() as both:  # they mostly sleep
        (one, alone), (four, shared) = both.map(_search_on, (1, 4))
    yield (
        "a search, on four slots against one",
        f"{one / four:.1f}x sooner ({four:.0f} s against {one:.0f} s), for {shared['spent']:.2f} "
        f"runs against {alone['spent']:.2f}; it advises {shared['lr']} against {alone['lr']}",
    )


def _search_on(slots: int) -> tuple[float, dict[str, float]]:
    """The seconds from its first step to its end, and its values."""
    with server() as team:
        team.start_worker("--cpu-slots", str(slots))
        eventually(lambda: len(team.http.get("/api/v1/workers").json()["slots"]) == slots)
        run_id = team.submit_source(_SOURCE, {"pause": PAUSE}, kind="lr-search")
        eventually(lambda: team.client.get(run_id).activity, 600)  # a new worker imports torch
        began, run = time.perf_counter(), team.client.wait(run_id)
        assert run.state == "succeeded", run.failure
        return time.perf_counter() - began, run.values
