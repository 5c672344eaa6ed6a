"""Launched runs in the queue. The tests act as the slots."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.api import bearer, sqlite_only


def register_slots(api, *names, worker="node"):
    assert not any(api.claim(name=name, worker=worker) for name in names)


def change_slot(api, name, **changes):
    key = next(
        slot["key"] for slot in api.http.get("/workers").json()["slots"] if slot["name"] == name
    )
    assert api.http.patch(f"/slots/{key}", json=changes).is_success


def test_a_large_run_takes_slots_of_one_machine_and_gives_them_all_back(api):
    register_slots(api, "a", "b", "c")
    register_slots(api, "lone", worker="other")
    large, small = api.launch(gpus=2), api.submit()
    assert api.claim(name="lone", worker="other").run_id == small
    attempt, waiting = api.claim(name="a"), api.submit()
    assert (attempt.run_id, attempt.other_slots) == (large, ["b"])
    assert api.claim(name="b") is None
    change_slot(api, "b", mode="paused")
    assert attempt.heartbeat().json()["release"]
    attempt.end()
    change_slot(api, "b", mode="active")
    assert api.claim(name="b").run_id == waiting


def test_slots_that_claim_at_once_never_share(api):
    register_slots(api, *"abcd")
    for _ in range(4):
        api.launch(gpus=2)
    with ThreadPoolExecutor(4) as threads:
        claims = dict(
            zip("abcd", threads.map(lambda name: api.claim(name=name), "abcd"), strict=True)
        )
    taken = [slot for name, each in claims.items() if each for slot in (name, *each.other_slots)]
    assert len(taken) == len(set(taken)) >= 2


@sqlite_only
def test_a_stream_of_small_runs_cannot_starve_a_large_one(api):
    ann, bob = api.add_user("ann"), api.add_user("bob")
    api.launch(ann)
    api.claim(name="lone", worker="other")  # so Bob, with nothing running, would always go first
    running = [(api.submit(bob), api.claim(name=name))[1] for name in "ab"]
    large, small = api.launch(ann, gpus=2), api.submit(bob)
    running[0].end()
    assert api.claim(name="a") is None
    assert "has 1 so far" in api.client.get(large).waiting.reason
    assert "held for a run ahead" in api.client.get(small).waiting.reason
    running[1].end()
    assert api.claim(name="b").run_id == large


@sqlite_only
def test_a_run_too_large_for_any_machine_holds_nothing_up(api):
    register_slots(api, "a", "b")
    large, small = api.launch(gpus=3), api.submit()
    assert api.claim(name="a").run_id == small
    assert api.client.get(large).waiting.reason == "No machine has 3 slots that could run it."


@sqlite_only
def test_a_reserved_slot_and_an_older_worker_take_only_probes(api):
    register_slots(api, "a")
    change_slot(api, "a", probes_only=True)
    launched, probe = api.launch(), api.submit()
    assert "not kept for probes" in api.client.get(launched).waiting.reason
    assert api.claim(name="a").run_id == probe
    assert api.claim(name="old", probes=["lr-range"]) is None


@sqlite_only
def test_a_rerun_keeps_the_command_and_resources(api):
    first = api.client.get(api.launch(gpus=2, watch=True, queue="big", tags=["x"], time_limit=5))
    again = api.client.rerun(first.id, project="other")
    assert (again.probe, again.terms, again.tags) == (first.probe, first.terms, ["x"])
    assert again.project == "other"


@sqlite_only
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "give a `command`"),
        ({"command": "a 'b"}, "No closing"),
        ({"recipe": None}, "no recipe"),
    ],
)
def test_a_bad_launch_is_refused(api, body, words):
    body = {name: value or api.submit() for name, value in body.items()}
    answer = api.http.post("/launches", json=body, headers=bearer(api.add_user("ann")))
    assert answer.status_code == 422
    assert words in answer.text
