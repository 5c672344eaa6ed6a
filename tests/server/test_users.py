import subprocess

import httpx
import pytest

from tests.support.api import Attempt, bearer, rows, sqlite_only
from tests.support.service import COMMAND, TOKEN, clean_environment, cli


@sqlite_only
def test_members_see_everything_and_change_only_their_own(api):
    owner, other = api.add_user("owner"), api.add_user("other")
    run = f"/runs/{api.submit(owner)}"
    assert api.http.get(run, headers=bearer(other)).json()["owner"] == "owner"
    for verb, path in (("PATCH", run), ("POST", f"{run}/cancel"), ("DELETE", run)):
        assert api.http.request(verb, path, json={}, headers=bearer(other)).status_code == 403
        assert api.http.request(verb, path, json={}, headers=bearer(owner)).is_success


def test_revoking_a_token_signs_its_browsers_out(api):
    secret, other = api.add_user("someone"), api.add_user("other")
    with httpx.Client(base_url=f"{api.url}/api/v1") as browser:
        browser.post("/session", json={"token": secret})
        [token] = browser.get("/tokens").json()
        assert api.http.delete(f"/tokens/{token['id']}", headers=bearer(other)).status_code == 404
        assert (
            api.http.post(
                "/tokens", json={"label": "x", "user": "admin"}, headers=bearer(other)
            ).status_code
            == 403
        )
        api.http.delete(f"/tokens/{token['id']}", headers=bearer(secret))
        assert (
            browser.get("/me").status_code
            == api.http.get("/me", headers=bearer(secret)).status_code
            == 401
        )


def test_the_last_admin_stays(api):
    me = api.http.get("/me").json()["id"]
    for change in ({"role": "member"}, {"disabled": True}):
        assert "no admin" in api.http.patch(f"/users/{me}", json=change).text
    assert api.http.post("/users", json={"name": "admin"}).status_code == 409


@sqlite_only
def test_failed_sign_ins_are_limited(api):
    statuses = [api.http.post("/session", json={"token": "guess"}).status_code for _ in range(11)]
    assert statuses == [401] * 10 + [429]


@sqlite_only
def test_adding_signing_in_and_disabling_from_the_command_line(api, tmp_path):
    admin, theirs = clean_environment(url=api.url, token=TOKEN), clean_environment(home=tmp_path)
    token = cli("user", "add", "new", "--role", "viewer", env=admin).stdout
    login = subprocess.run(
        [*COMMAND, "login", api.url], input=token, env=theirs, text=True, capture_output=True
    )
    assert login.stdout.endswith("as new (viewer).\n")
    assert "needs the role admin or member" in cli("submit", "gpt", env=theirs).stderr
    cli("user", "disable", "new", env=admin)
    assert "unknown, revoked or expired" in cli("list", env=theirs).stderr


@pytest.mark.parametrize("how", ["revoked", "disabled", "demoted"])
def test_losing_access_cuts_off_a_running_script_and_an_open_stream(api, how):
    token = api.add_user("leaver")
    theirs = bearer(token)
    opened = api.http.post("/segments", json={"run_id": "theirs", "id": "1"}, headers=theirs)
    script = Attempt(api, opened.json())
    assert script.write(rows(x=[1])).is_success

    with api.http.stream("GET", "/runs/theirs/events", headers=theirs, timeout=60) as stream:
        [mine], me = (api.http.get(path, headers=theirs).json() for path in ("/tokens", "/me"))
        if how == "revoked":
            api.http.delete(f"/tokens/{mine['id']}")
        else:
            change = {"disabled": True} if how == "disabled" else {"role": "worker"}
            api.http.patch(f"/users/{me['id']}", json=change)
        stream.read()  # it ends, though the run has not
    assert script.write(rows(x=[2])).status_code == script.heartbeat().status_code == 401
    assert api.client.report("theirs").series["range"]["x"] == [1]


@sqlite_only
def test_disabling_a_user_stops_their_jobs(api):
    token = api.add_user("leaver")
    _, waiting, attempt = api.submit(token), api.submit(token), api.claim()
    me = api.http.get("/me", headers=bearer(token)).json()
    api.http.patch(f"/users/{me['id']}", json={"disabled": True})
    assert api.state(waiting) == "cancelled"
    assert attempt.heartbeat().json()["cancel"] is True
