import socket
import time

import pytest

from tests.support import eventually
from tests.support.api import bearer, sqlite_only
from trainprobe_client import track


def add_destination(api, url, **fields):
    answer = api.http.post("/destinations", json={"url": url, "label": "chat"} | fields)
    assert answer.status_code == 201, answer.text
    return answer.json()["id"]


def destinations(api, **options):
    return api.http.get("/destinations", **options).json()


def losses(*values, first=0):
    steps = list(range(first, first + len(values)))
    points = {"steps": steps, "times": steps, "values": values}
    return {"type": "metrics", "names": ["loss"], "counts": [len(values)]} | points


def test_two_servers_send_each_alert_once(make_api, webhook):
    make_api(public_url="https://probe.example")
    api = make_api(public_url="https://probe.example")
    add_destination(api, webhook.url)
    for number in range(5):
        api.launch(name=f"run {number}")
        attempt = api.claim()
        for _ in range(2):  # the first response was lost
            attempt.write(sequence=1, end={"state": "failed", "failure": {"cause": "It broke."}})
    eventually(lambda: not destinations(api)[0]["waiting"])
    assert webhook.titles() == [f"run {number} has failed" for number in range(5)]
    link = f"https://probe.example/runs/{attempt.run_id}"
    assert webhook.messages[-1]["message"].split() == ["It", "broke.", link]


def test_an_alert_waits_out_a_dead_endpoint_and_a_restart(api, webhook):
    webhook.status, member = 500, api.add_user("ann")
    number = add_destination(api, webhook.url)
    api.launch(name="gpt")
    api.claim().end()
    assert "500" in eventually(lambda: destinations(api)[0]["problem"])
    assert destinations(api, headers=bearer(member))[0]["problem"] == "It does not answer."
    assert "a-secret-path" not in str(destinations(api))
    api.stop()
    webhook.status = 200
    api.start()
    api.http.post(f"/destinations/{number}/test")
    eventually(lambda: not destinations(api)[0]["waiting"])
    assert webhook.titles() == ["gpt has finished", "A test from trainprobe"]


def fail(api, name, cause):
    api.launch(name=name)
    api.claim().end("failed", failure={"cause": cause})


def test_a_refused_alert_blocks_no_other_and_is_shortened_or_dropped(api, webhook):
    webhook.answer = lambda body: 400 * ("rude" in str(body) or len(body["message"]) > 2000)
    add_destination(api, webhook.url)
    for name, cause in [("rude", "x"), ("quoted", "rude"), ("long", "x" * 2000), ("last", "x")]:
        fail(api, name, cause)
    eventually(lambda: not destinations(api)[0]["waiting"])
    assert sorted(webhook.titles()) == ["last has failed", "long has failed", "quoted has failed"]
    assert all("/runs/" in each["message"] for each in webhook.messages)
    assert "kept refusing “rude has failed”" in destinations(api)[0]["problem"]


@sqlite_only
def test_a_slow_webhook_gets_no_duplicate(api, webhook, monkeypatch):
    monkeypatch.setattr("apprise.URLBase.socket_read_timeout", 0.05)
    webhook.answer = lambda _: time.sleep(0.3)
    add_destination(api, webhook.url)
    fail(api, "gpt", "It broke.")
    assert (
        eventually(lambda: destinations(api)[0]["problem"] or not destinations(api)[0]["waiting"])
        is True
    )
    assert webhook.titles() == ["gpt has failed"]


@sqlite_only
def test_an_endpoint_that_hangs_delays_no_other(api, mailbox):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        add_destination(api, f"json://127.0.0.1:{silent.getsockname()[1]}?rto=200")
        add_destination(api, mailbox.url)
        with track("<b>naïve</b>", url=api.url, token=api.add_user("ann")) as run:
            run.alert("Accuracy fell. password=hunter22")
        eventually(lambda: len(mailbox) == 2)
    assert [mail["Subject"] for mail in mailbox] == [
        "<b>naïve</b> says",
        "<b>naïve</b> has finished",
    ]
    assert "Accuracy fell. password=[masked]" in mailbox[0].get_body(["plain"]).get_content()


@sqlite_only
def test_a_destination_gets_only_its_users_alerts_of_its_events(make_api, webhook):
    api = make_api(lease_seconds=1)
    ann = api.add_user("ann")
    add_destination(api, webhook.url, user="ann", events=["lost"])
    for token, name in ((api.add_user("bob"), "bob's"), (ann, "ann's")):
        api.launch(token, name=name)
        api.claim(name=name)
    eventually(webhook.titles)
    api.claim().end(), api.claim().end()
    eventually(lambda: not destinations(api)[0]["waiting"])
    assert webhook.titles() == ["ann's lost its worker"]


@sqlite_only
@pytest.mark.parametrize(("later", "is_stopped"), [("NaN", True), (0.5, False)])
def test_a_run_is_stopped_only_if_it_stays_diverged(api, webhook, monkeypatch, later, is_stopped):
    monkeypatch.setattr("trainprobe_server.store.runs.metrics._LAG_SECONDS", 0)
    add_destination(api, webhook.url, events=["diverged"])
    run_id, attempt = api.launch(name="gpt", stop_on_divergence=True), api.claim()
    assert not attempt.write(losses(2, 1, "NaN")).json()["cancel"]
    assert attempt.write(losses(later, first=3)).json()["cancel"] == is_stopped
    attempt.end("cancelled" if is_stopped else "succeeded")
    assert ("went to NaN at step 2" in str(api.client.get(run_id).failure)) == is_stopped
    eventually(lambda: not destinations(api)[0]["waiting"])
    assert webhook.titles() == ["gpt has diverged"]


@sqlite_only
def test_an_admins_plain_webhook_gets_its_query_and_a_link_to_the_real_port(api, webhook):
    path = "/a/hook?token=a%2Bb&format=x"
    url = f"http://127.0.0.1:{webhook.server_port}{path}"
    by_member = {"json": {"url": url, "label": "chat"}, "headers": bearer(api.add_user("ann"))}
    assert api.http.post("/destinations", **by_member).status_code == 403
    add_destination(api, url)
    fail(api, "gpt", "It broke.")
    [message] = eventually(lambda: webhook.messages)
    assert message["path"] == path and f"{api.url}/runs/" in message["message"]

    statuses = [307]
    webhook.answer = lambda _: statuses and statuses.pop()
    fail(api, "redirected", "It broke.")
    assert "307" in eventually(lambda: destinations(api)[0]["problem"])
    assert {each["path"] for each in webhook.messages} == {path}


@sqlite_only
def test_an_invalid_url_is_refused_without_being_echoed(api):
    answer = api.http.post("/destinations", json={"url": "slak://hunter2", "label": "chat"})
    assert answer.status_code == 422
    assert "hunter2" not in answer.text
