"""A search on four slots against one, with steps that sleep so that cores do not limit it."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.lr.replay import Recording, recordings
from benchmarks.speed import Row, server
from tests.support import eventually
from tests.support.toys import SOURCE
from trainprobe.probes.lr_model.model import shipped_model
from trainprobe.probes.lr_search.allowance import Allowance
from trainprobe.probes.lr_search.procedure import find_lr
from trainprobe.trials.recorded import RecordedRunner

STEPS, PAUSE = 16_384, 0.1
# Evaluating a batch takes a third of a training step.
_SOURCE = SOURCE.replace("train=train,", f"train=train, steps={STEPS},").replace(
    "time.sleep(pause)", "time.sleep(pause if torch.is_grad_enabled() else pause / 3)"
)


def measure() -> Iterator[Row]:
    yield from map(_on_the_corpus, (None, 0.5))
    with ThreadPoolExecutor() as both:  # they mostly sleep
        (one, alone), (four, shared) = both.map(_search_on, (1, 4))
    yield (
        "a search, on four slots against one",
        f"{one / four:.1f}x sooner ({four:.0f} s against {one:.0f} s), for {shared['spent']:.2f} "
        f"runs against {alone['spent']:.2f}; it advises {shared['lr']} against {alone['lr']}",
    )


def _on_the_corpus(budget: float | None) -> Row:
    """Replay recorded searches, which leaves out the time for start-up and messages."""

    def replay(recording: Recording, slots: int) -> tuple[float, float | None]:
        search = recording.search(0, Allowance.of(budget))
        runner = search.runner
        assert isinstance(runner, RecordedRunner)
        runner.slots, runner.budget.is_strict = slots, bool(budget)
        verdict = find_lr(shipped_model(), search, may_end_early=not budget)
        return runner.elapsed, verdict.lr

    pairs = [(replay(each, 1), replay(each, 4)) for each in recordings("validation")]
    low, median, high = statistics.quantiles(one[0] / four[0] for one, four in pairs)
    same = sum(one[1] == four[1] for one, four in pairs)
    return (
        f"recorded searches, with {f'a budget of {budget}' if budget else 'the default budget'}",
        f"{median:.1f}x sooner (quartiles {low:.1f} and {high:.1f}); the same learning rate in "
        f"{same} of {len(pairs)}",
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
