"""Whatever dies, each accepted run ends exactly once, with each point once and no stray process."""

import contextlib
import signal
import time
from pathlib import Path

import httpx
import psutil
import pytest
from redis import Redis

from tests.support import eventually, free_port
from tests.support.api import postgres_only, sqlite_only
from tests.support.service import TOKEN, is_alive
from tests.support.team import LEASE_SECONDS
from tests.support.toys import SOURCE, source_with
from trainprobe_client import Client
from trainprobe_common import broker, limits

#: It starts a child and a daemon, and makes a temporary file.
UNTIDY = f"""\
import subprocess, tempfile
child = subprocess.Popen(["sleep", "1000"])
daemon = subprocess.check_output("setsid sleep 1000 >/dev/null 2>&1 & echo $!", shell=True)
print(child.pid, int(daemon), tempfile.mkstemp()[1])
{SOURCE}"""


def job_of(worker):
    [job] = worker.running("trainprobe_worker.job")
    return job


def left_by(service, run_id):
    """Which of the things that `UNTIDY` made are still there."""
    *pids, file = service.client.logs(run_id).split()[:3]
    left = [file] if Path(file).exists() else []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            left += [pid] if is_alive(psutil.Process(int(pid))) else []
    return left


def test_a_jobs_processes_and_temporary_files_end_with_it(laptop):
    run = laptop.client.wait(laptop.submit_source(UNTIDY))
    assert (run.state, left_by(laptop, run.id)) == ("succeeded", [])


def test_a_killed_job_fails_and_is_not_retried(laptop):
    run_id = laptop.training(UNTIDY, steps=600)
    job_of(laptop.daemon).kill()
    run = laptop.client.wait(run_id)
    assert (run.state, run.attempt) == ("failed", 1) and "SIGKILL" in run.failure.cause
    assert laptop.points(run_id)[0] == 1
    eventually(lambda: not left_by(laptop, run_id))


@pytest.mark.full
@sqlite_only
def test_a_killed_worker_leaves_nothing_and_its_run_is_retried_from_the_cache(workers):
    worker = workers.start_worker()
    options = {"early_stop": False, "steps": 60, "after_steps": 5}
    run_id = workers.submit_source(UNTIDY, {"pause": 0.05}, {"cache": True}, **options)
    eventually(lambda: workers.points(run_id))
    assert len(left_by(workers, run_id)) == 3
    job = job_of(worker)
    worker.kill()
    eventually(lambda: not is_alive(job) and not left_by(workers, run_id))
    workers.start_worker()
    workers.assert_completed(run_id, attempts=2)
    assert workers.client.report(run_id).reused == ["5 steps of warm-up"]


@pytest.mark.full
@sqlite_only
def test_a_killed_server_loses_nothing(team):
    team.start_worker()
    run_id = team.training()
    team.server.stop(signal.SIGKILL)
    time.sleep(LEASE_SECONDS + 1)
    team.start_server()
    team.assert_completed(run_id)


@pytest.mark.full
@postgres_only
def test_a_frozen_worker_that_wakes_is_refused(workers):
    frozen = workers.start_worker("--name", "frozen")
    run_id = workers.training(steps=200)
    stale = [*frozen.running("trainprobe_worker.slot"), job_of(frozen)]
    for process in stale:
        process.suspend()
    workers.start_worker("--name", "healthy")
    eventually(lambda: workers.client.get(run_id).attempt == 2)
    for process in stale:
        process.resume()
    eventually(lambda: not is_alive(stale[1]))
    workers.assert_completed(run_id, attempts=2, steps=200)


@pytest.mark.full
@postgres_only
def test_runs_go_on_whatever_happens_to_redis(team, redis):
    team.start_worker()

    def a_run_succeeds():
        team.assert_completed(team.submit_source(SOURCE, early_stop=False, steps=60))

    team.http.timeout = 3  # the promise: submitting never waits for the broker
    queued = team.submit_source(SOURCE, early_stop=False, steps=60)
    Redis(port=redis.port).flushall()
    team.assert_completed(queued)
    try:
        redis.process.send_signal(signal.SIGSTOP)
        a_run_succeeds()
        redis.stop()
        a_run_succeeds()
        assert httpx.get(f"{team.url}/readyz", timeout=30).json()["down"] == ["broker"]
    finally:
        redis.stop()
        redis.start()
    eventually(lambda: team.http.get("/readyz").json()["status"] == "ok")


@pytest.mark.full
@postgres_only
def test_a_healthy_run_outlasts_a_database_outage(team, postgres):
    team.start_worker()
    run_id = team.training(steps=120)
    postgres.stop()
    try:
        readiness = team.http.get("/readyz")
        assert readiness.status_code == 503 and readiness.json()["down"] == ["database"]
        time.sleep(LEASE_SECONDS + 1)
    finally:
        postgres.start()
    team.assert_completed(run_id, steps=120)


@pytest.mark.full
@postgres_only
def test_two_replicas_and_a_repeated_notification(team, redis):
    other = f"http://127.0.0.1:{free_port()}"
    team.start_server(other.rpartition(":")[2])
    team.start_worker(url=other, look_seconds=3600)
    [slot] = eventually(lambda: team.http.get("/api/v1/workers").json()["slots"])
    run_id = team.training()  # only a notification can have started it
    for _ in range(2):
        broker.notify(broker.make_celery(redis.url), slot["key"])
    team.assert_completed(run_id)
    with Client(other, TOKEN) as replica:
        assert replica.report(run_id) == team.client.report(run_id)


@pytest.mark.full
@postgres_only
def test_a_cancel_ends_a_job_that_ignores_sigterm_and_beats_a_dying_worker(workers):
    worker = workers.start_worker()
    stubborn = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n" + SOURCE
    run_id = workers.training(stubborn, steps=9999)
    job = job_of(worker)
    workers.client.cancel(run_id)
    assert workers.client.wait(run_id, 10).state == "cancelled" and workers.points(run_id)
    eventually(lambda: not is_alive(job))

    run_id = workers.training(steps=9999)
    [slot] = worker.running("trainprobe_worker.slot")
    slot.suspend()
    workers.client.cancel(run_id)
    slot.kill()
    run = workers.client.wait(run_id)
    assert (run.state, run.attempt) == ("cancelled", 1) and workers.points(run_id)


@pytest.mark.full
def test_endless_output_and_growing_memory_are_both_stopped(laptop):
    flood = source_with("[print('x' * 9999) for _ in iter(int, 1)]")
    hog = source_with("[(b'x' * 50_000_000, time.sleep(0.05)) for _ in range(100)]")
    flood_id = laptop.submit_source(flood, fields={"time_limit": 3})
    hog_id = laptop.submit_source(hog, fields={"memory_limit": 1})

    cause = laptop.client.wait(hog_id).failure.cause
    assert "past its limit of 1 GB (workload.py, line 16)" in cause
    assert "time limit" in laptop.client.get(flood_id).failure.cause
    output = laptop.client.logs(flood_id)
    assert "left out" in output and len(output) <= limits.CONSOLE_CHARACTERS
    assert laptop.points(flood_id) == laptop.points(hog_id) == list(range(1, 20))


@pytest.mark.full
@sqlite_only
def test_a_worker_that_dies_while_the_server_is_down_sends_its_result_later(team):
    worker = team.start_worker()
    run_id = team.training()
    team.server.stop(signal.SIGKILL)
    [spool] = (team.folder / "home/spool").glob("*/*.jsonl")
    eventually(lambda: '"succeeded"' in spool.read_text())
    worker.kill()
    team.backend = team.backend | {"lease_seconds": 600}
    team.start_server()
    team.start_worker()
    team.assert_completed(run_id)
