"""A run's changes of state. The tests act as the worker."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import eventually
from tests.support.api import bearer, rows, sqlite_only


def test_each_run_is_claimed_exactly_once(api):
    submitted = [api.submit() for _ in range(40)]

    def claim_all(slot):
        return [attempt.run_id for attempt in iter(lambda: api.claim(name=f"cpu{slot}"), None)]

    with ThreadPoolExecutor(6) as pool:
        claimed = [run_id for share in pool.map(claim_all, range(6)) for run_id in share]
    assert sorted(claimed) == sorted(submitted)


def test_a_repeated_claim_gets_the_same_run(api):
    first, _ = api.submit(), api.submit()
    lost, again = api.claim(id="once"), api.claim(id="once")
    assert (lost.run_id, lost.number) == (again.run_id, again.number) == (first, 1)
    assert again.heartbeat().is_success


def test_a_worker_gets_only_the_probes_that_it_knows(api):
    api.submit()
    assert api.claim(probes=["something-else"]) is None


def test_a_repeated_submit_makes_one_run(api):
    body = {"probe": {"kind": "lr-range"}, "example": "gpt"}

    def submit(_):
        return api.http.post("/runs", json=body, headers={"Idempotency-Key": "k"}).json()["id"]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(submit, range(8)))) == 1


def test_a_merged_batch_must_start_where_the_last_ended(api):
    run_id, attempt = api.submit(), api.claim()
    sent = [(3, 3), (3, 3), (5, 3), (7, 2), (5, 2)]
    statuses = [attempt.write(rows(x=[n]), sequence=n, spans=k).status_code for n, k in sent]
    assert statuses == [200, 200, 409, 409, 200]
    assert api.client.report(run_id).series["range"]["x"] == [3, 5]


def test_a_repeated_batch_is_ignored_and_an_early_one_refused(api):
    run_id, attempt = api.submit(), api.claim()
    statuses = [attempt.write(rows(x=[n]), sequence=n).status_code for n in (1, 1, 3, 2, 1)]
    assert statuses == [200, 200, 409, 200, 200]
    assert api.client.report(run_id).series["range"]["x"] == [1, 2]


def test_an_end_is_final_and_may_be_repeated(api):
    run_id, attempt = api.submit(), api.claim()
    assert attempt.end().is_success
    assert attempt.write(sequence=1, end={"state": "succeeded"}).is_success
    assert attempt.end("failed").status_code == 409
    assert api.client.cancel(run_id).state == "succeeded"


def test_an_oversized_failure_still_ends_the_run(api):
    run_id, attempt = api.submit(), api.claim()
    assert attempt.end(
        "failed", failure={"cause": "x\0" * 10**5, "traceback": "y" * 10**6}
    ).is_success
    assert api.state(run_id) == "failed"


def test_a_silent_attempt_is_superseded_and_its_points_leave_the_report(make_api):
    api = make_api(lease_seconds=0.5)
    run_id, silent = api.submit(), api.claim()
    silent.write(rows(x=[1]), {"type": "value", "name": "lr", "value": 1})
    eventually(lambda: api.state(run_id) == "queued")
    api.settings.lease_seconds = 60

    api.claim().write(rows(x=[2]))

    assert silent.write(rows(x=[3])).status_code == silent.heartbeat().status_code == 409
    report = api.client.report(run_id)
    assert report.series == {"range": {"x": [2]}} and report.values == {}


def test_retries_are_limited_but_a_release_does_not_count(make_api):
    api = make_api(max_attempts=2)
    run_id = api.submit()
    for _ in range(3):
        api.claim().end("released")
    api.settings.lease_seconds = 0.3
    for _ in range(2):
        eventually(api.claim)
    run = api.client.wait(run_id, 30)
    assert (run.state, run.attempt) == ("failed", 5) and "fell silent, 2 times" in run.failure.cause


@sqlite_only
def test_a_queued_run_is_cancelled_at_once(api):
    assert api.client.cancel(api.submit()).state == "cancelled"
    assert api.claim() is None


def test_a_cancel_arrives_with_the_heartbeat_and_beats_a_retry(make_api):
    api = make_api(lease_seconds=1.5)
    run_id, attempt = api.submit(), api.claim()
    assert attempt.heartbeat().json()["cancel"] is False
    api.client.cancel(run_id)
    assert attempt.heartbeat().json()["cancel"] is True
    assert api.client.wait(run_id, 30).state == "cancelled"


def test_a_restarted_server_gives_leases_time_to_renew(make_api):
    api = make_api(lease_seconds=1)
    run_id, attempt = api.submit(), api.claim()
    api.stop()
    time.sleep(1.2)
    api.settings.lease_seconds = 60
    api.start()
    time.sleep(0.3)
    assert api.state(run_id) == "running" and attempt.heartbeat().is_success


@sqlite_only
def test_an_attempts_token_is_good_for_that_attempt_alone(api):
    api.submit(), api.submit()
    one, other = api.claim(), api.claim()
    assert api.http.post(f"{other.path}/heartbeat", headers=bearer(one.token)).status_code == 401
    assert api.http.get("/runs", headers=bearer(one.token)).status_code == 401
