"""Whose run goes next, and why one waits."""

from tests.support.api import bearer


def test_one_persons_many_runs_do_not_starve_anothers_one(api):
    busy, modest = api.add_user("busy"), api.add_user("modest")
    many = [api.submit(busy) for _ in range(4)]
    api.claim().end()
    one = api.submit(modest, priority=-5)
    assert api.client.get(one).waiting.place == 1
    assert [api.claim().run_id for _ in range(2)] == [one, many[1]]


def test_the_line_is_the_order_in_which_runs_start(api):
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


def test_a_run_goes_only_to_a_slot_that_meets_its_terms_and_says_why_it_waits(api):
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
