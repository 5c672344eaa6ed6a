"""The order of the queue, and why a run waits."""

import pytest

import trainprobe as tp
from tests.support.api import bearer
from trainprobe_client import Client
from trainprobe_common.errors import Refused


def test_one_persons_many_runs_do_not_starve_anothers_one(api):
    busy, modest = api.add_user("busy"), api.add_user("modest")
    many = [api.submit(busy) for _ in range(4)]
    api.claim().end()
    one = api.submit(modest, priority=-5)
    assert api.client.get(one).waiting.place == 1
    assert [api.claim().run_id for _ in range(2)] == [one, many[1]]


def test_the_queue_is_listed_in_the_order_in_which_runs_start(api):
    a, b = api.add_user("a"), api.add_user("b")
    a1, a2, urgent = api.submit(a), api.submit(a), api.submit(a, priority=9)
    b1, b2, promoted = api.submit(b), api.submit(b), api.submit(b)
    assert (
        api.http.patch(f"/runs/{promoted}", json={"first": True}, headers=bearer(b)).status_code
        == 403
    )
    api.client.prioritize(promoted, first=True)

    queue = [run["id"] for run in api.http.get("/workers").json()["queue"]]
    assert queue == [promoted, urgent, b1, a1, b2, a2] == [api.claim().run_id for _ in queue]


def test_a_run_waits_for_a_slot_with_its_resources_and_gives_the_reason(api):
    run_id = api.submit(queue="big", device="cuda", min_gpu_memory=40)
    slot = {"queues": ["big"], "kind": "cuda", "memory_gb": 80}
    assert api.client.get(run_id).waiting.reason == "No worker is connected."
    for lack, reason in [
        ({"queues": ["default"]}, "No worker serves the queue `big`."),
        ({"kind": "cpu"}, "No worker has a cuda device."),
        ({"memory_gb": 24}, "No worker has a GPU with 40 GB."),
        ({"unavailable": "in use"}, "Every slot that could run it is in use."),
    ]:
        assert api.claim(**slot | lack) is None
        assert api.client.get(run_id).waiting.reason == reason
    assert api.claim(**slot).run_id == run_id
    assert api.client.get(api.submit(queue="big")).waiting.reason.endswith("is busy.")


def test_a_users_queue_has_a_limit(make_api):
    api = make_api(max_queued_per_user=1)
    api.submit()
    refused = api.http.post("/runs", json={"probe": {"kind": "lr-range"}, "example": "gpt"})
    assert refused.status_code == 429 and "Cancel some" in refused.text
    assert api.submit(api.add_user("other"))


def test_a_grid_is_queued_whole_and_once_or_not_at_all(make_api):
    api = make_api(max_queued_per_user=3)
    with pytest.raises(Refused, match="nothing was queued"):
        api.client.submit_grid("gpt", tp.LrRange(), [{"width": n} for n in range(4)])
    run = {"probe": {"kind": "lr-range"}, "example": "gpt", "params": {"a": "x" * 60_000}}
    too_long = {"run": run, "cells": [{"b": 1}, {"b": "x" * 60_000}]}
    assert api.http.post("/grids", json=too_long).status_code == 422
    assert api.client.list().total == 0

    grid, once = {"run": run, "cells": [{"a": 1}, {"a": 2}]}, {"Idempotency-Key": "once"}
    first, again = (api.http.post("/grids", json=grid, headers=once).json() for _ in range(2))
    assert [(run["name"], run["params"]) for run in first["runs"]] == [
        ("gpt a=1", {"a": 1}),
        ("gpt a=2", {"a": 2}),
    ]
    assert again == first
    assert api.claim().run_id == first["runs"][0]["id"]


def test_a_member_cancels_their_own_unfinished_runs_of_a_group(api):
    token = api.add_user("member")
    done, running, queued = (api.submit(token, group="g") for _ in range(3))
    api.claim().end()
    api.claim()
    others = [api.submit(group="g"), api.submit(token)]
    with Client(api.url, token) as client:
        stopped = client.cancel_group("g")
        with pytest.raises(Refused, match="No run is in the group"):
            client.cancel_group("mistyped")
    assert {run.id: run.state for run in stopped.runs} == {running: "running", queued: "cancelled"}
    assert api.client.get(running).cancel_requested
    assert stopped.notes == ["Left alone: 1 run of other users."]
    assert list(map(api.state, [done, *others])) == ["succeeded", "queued", "queued"]
