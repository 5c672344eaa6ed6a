"""A study on four slots against one, with steps that sleep so that cores do not limit it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed import Row, seconds, server
from tests.support import eventually
from tests.support.toys import SOURCE

BUDGET, STEPS, PAUSE = 20, 256, 0.2


def measure() -> Iterator[Row]:
    with ThreadPoolExecutor() as both:  # they mostly sleep
        one, four = both.map(_seconds_on, (1, 4))
    measured = f"{one / four:.1f}x sooner ({four:.0f} s against {one:.0f} s)"
    yield f"a study of {BUDGET} runs, on four slots against one", measured


def _seconds_on(slots: int) -> float:
    source = SOURCE.replace("train=train,", f"train=train, steps={STEPS},")
    with server() as team:
        team.start_worker("--cpu-slots", str(slots))
        eventually(lambda: len(team.http.get("/api/v1/workers").json()["slots"]) == slots)

        def study() -> None:
            run_id = team.submit_source(source, {"pause": PAUSE}, kind="tune", budget=BUDGET)
            assert team.client.wait(run_id).state == "succeeded"

        return seconds(study)
