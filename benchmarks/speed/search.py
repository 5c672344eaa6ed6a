"""A search on four slots against one, with steps that sleep so that cores do not limit it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import Row, server
from tests.support import eventually
from tests.support.toys import SOURCE

STEPS, PAUSE = 8192, 0.2


def measure() -> Iterator[Row]:
    with ThreadPoolExecutor() as both:  # they mostly sleep
        (one, alone), (four, shared) = both.map(_search_on, (1, 4))
    yield (
        "a search, on four slots against one",
        f"{one / four:.1f}x sooner ({four:.0f} s against {one:.0f} s), for {shared['spent']:.2f} "
        f"runs against {alone['spent']:.2f}; it advises {shared['lr']} against {alone['lr']}",
    )


def _search_on(slots: int) -> tuple[float, dict[str, float]]:
    """The seconds from its submission to its end, and its values."""
    source = SOURCE.replace("train=train,", f"train=train, steps={STEPS},")
    with server() as team:
        team.start_worker("--cpu-slots", str(slots))
        eventually(lambda: len(team.http.get("/api/v1/workers").json()["slots"]) == slots)
        run = team.client.wait(team.submit_source(source, {"pause": PAUSE}, kind="lr-search"))
        assert run.state == "succeeded", run.failure
        return (run.ended_at - run.created_at).total_seconds(), run.values
