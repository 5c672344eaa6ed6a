"""How the server gives a search's trials to free slots."""

import pytest
from sqlalchemy import update

from tests.support import eventually
from tests.support.api import bearer, sqlite_only
from trainprobe_server.store.models import Attempt, Run
from trainprobe_server.store.queue import helpers


def start_search(api, free, **fields):
    """Start a search beside `free` idle slots, and return its attempt."""
    for number in range(free + fields.get("gpus", 1)):
        assert api.claim(name=f"cpu{number}") is None
    api.submit(probe={"kind": "lr-search"}, **fields)
    return api.claim()


def offer(search, *numbers):
    trials = [{"number": number, "text": f"trial {number}"} for number in numbers]
    return search.post("offer", fingerprint="same", trials=trials).json()["count"]


def take(helper, answered=None, fingerprint="same"):
    answer = answered and {"number": answered, "text": f"result {answered}"}
    trial = helper.post("take", fingerprint=fingerprint, answer=answer).json()
    return trial and trial["number"]


def is_cancelled(attempt):
    return attempt.heartbeat().json()["cancel"]


def test_free_slots_train_one_offered_trial_each_until_the_search_ends(api):
    search = start_search(api, 2, params={"api_key": "secret-value"})
    assert api.claim(name="gpu", device="H100") is None
    assert offer(search, 1, 2, 3) == 2
    assert api.claim(name="gpu", device="H100") is None
    first, second = api.claim(name="cpu1"), api.claim(name="cpu2")
    for part in ("probe", "params", "seed", "code"):
        assert first.assignment[part] == search.assignment[part]
    assert first.assignment["is_helper"]
    assert api.client.get(first.run_id).params == {}

    assert [take(first), take(first), take(first, answered=1)] == [1, 1, None]
    collected = {"answers": {"1": "result 1"}, "is_training": False, "failure": ""}
    assert search.post("collect").json() == collected
    assert take(second) is None  # the search has withdrawn it
    assert offer(search, 4) == 1
    assert take(second) == 4
    assert search.post("collect").json()["is_training"]

    assert [run.id for run in api.client.list().runs] == [search.run_id]
    assert api.http.get("/filters").json()["probe"] == ["lr-search"]
    shown = [slot["run"] and slot["run"]["id"] for slot in api.http.get("/workers").json()["slots"]]
    assert shown == [*[search.run_id] * 3, None]

    assert not is_cancelled(first)
    api.client.cancel(search.run_id)
    for attempt in (first, second, search):
        assert is_cancelled(attempt)
        attempt.end("cancelled")
    with api.database.write() as session:
        session.execute(update(Run).values(ended_at=1))
        helpers.delete_ended(session)
        assert [run.id for run in session.query(Run)] == [search.run_id]


@sqlite_only
def test_a_queued_job_gets_one_helpers_slot_as_soon_as_a_trial_is_over(api):
    search = start_search(api, 2)
    offer(search, 1, 2)
    first, second = api.claim(name="cpu1"), api.claim(name="cpu2")
    assert [take(first), take(second)] == [1, 2]
    api.submit(queue="elsewhere")
    waiting = api.submit()
    assert not is_cancelled(first)
    take(first, answered=1)
    take(second, answered=2)
    assert [is_cancelled(first), is_cancelled(second)] == [True, False]
    first.end("cancelled")
    other = api.claim(name="cpu1")
    assert other.run_id == waiting

    other.end()
    assert offer(search, 3, 4) == 2
    back = api.claim(name="cpu1")
    assert offer(search) == 0
    assert is_cancelled(back) and is_cancelled(second)


@sqlite_only
def test_helpers_of_several_gpus_leave_the_slots_that_a_larger_job_waits_for(api):
    search = start_search(api, 3, gpus=2)
    assert offer(search, 1, 2) == 1
    helper = api.claim(name="cpu2")
    assert helper.other_slots == ["cpu3"]
    assert api.claim(name="cpu4") is None
    api.launch(gpus=4)
    assert is_cancelled(helper)
    helper.end("cancelled")
    assert api.claim(name="cpu2") is None


@sqlite_only
@pytest.mark.parametrize("trouble", ["fails", "dies", "differs", "is late"])
def test_a_slot_whose_helper_went_wrong_is_left_out_without_an_alert(api, webhook, trouble):
    search = start_search(api, 1)
    offer(search, 1)
    helper = api.claim(name="cpu1")
    taken = take(helper, fingerprint="other" if trouble == "differs" else "same")
    assert taken == (None if trouble == "differs" else 1)
    api.http.post("/destinations", json={"url": webhook.url, "label": "chat"}).raise_for_status()
    if trouble == "fails":
        helper.end("failed", failure={"cause": "Out of memory."})
    elif trouble == "dies":
        with api.database.write() as session:
            statement = update(Attempt).filter_by(run_id=helper.run_id)
            session.execute(statement.values(lease_expires_at=0))
        eventually(lambda: api.state(helper.run_id) == "cancelled")
    else:
        if trouble == "is late":
            offer(search, 2)
            assert take(helper, answered=1) is None
        assert is_cancelled(helper)
        helper.end("cancelled")

    collected = search.post("collect").json()
    assert not (collected["is_training"] or any(collected["answers"].values()))
    why = {"fails": "memory", "dies": "", "differs": "same weights", "is late": "slowly"}[trouble]
    assert why in collected["failure"]
    assert api.claim(name="cpu1") is None
    assert offer(search, 3) == 0
    [destination] = api.http.get("/destinations").json()
    assert not (destination["waiting"] or webhook.messages)


@sqlite_only
def test_only_a_search_and_its_own_helpers_reach_its_trials(api):
    search, eve = start_search(api, 1), api.add_user("eve")
    offer(search, 1)
    helper = api.claim(name="cpu1")
    api.submit(eve, probe={"kind": "lr-search"}, parent=search.run_id)
    hers = api.claim(name="cpu2")
    start = {"run_id": "posing", "id": "a", "probe": {"kind": "helper"}, "parent": search.run_id}
    posing = api.http.post("/segments", json=start, headers=bearer(eve)).json()["token"]

    def status(path, token):
        body = {"fingerprint": "same", "trials": []}
        return api.http.post(path, json=body, headers=bearer(token)).status_code

    for token in (eve, posing, hers.token):
        assert status(f"{search.path}/collect", token) == 401
        assert status(f"{helper.path}/take", token) == 401
    assert status(f"{hers.path}/take", hers.token) == 403
    assert status("/runs/posing/attempts/1/take", posing) == 403
    assert status(f"{helper.path}/offer", helper.token) == 403
    assert take(helper) == 1
