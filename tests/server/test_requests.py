"""Bad requests get a clear error, and create no run."""

import httpx
import pytest

from tests.support.api import bearer, sqlite_only
from tests.support.service import TOKEN
from trainprobe_common import archive

pytestmark = sqlite_only
RANGE = '"probe": {"kind": "lr-range"}'


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ('"probe": {"kind": "lr-range", "steps": 0}, "example": "gpt"', "probe.steps", "least 2"),
        (
            '"probe": {"kind": "lr-range", "end_lr": NaN}, "example": "gpt"',
            "probe.end_lr",
            "finite",
        ),
        (
            '"probe": {"kind": "lr-range", "start_lr": 20}, "example": "gpt"',
            "probe.end_lr",
            "above",
        ),
        ('"probe": {"kind": "lr-range", "stpes": 9}, "example": "gpt"', "probe.stpes", "`steps`?"),
        ('"probe": {"kind": "lr-range", "start_lr": [1, 0]}', "probe.start_lr", "greater than 0"),
        (RANGE + ', "example": "gpt", "params": "lr=0,001"', "params", "with a point"),
        ('"probe": {"kind": "lr-rnage"}, "example": "gpt"', "probe", "lr-range"),
        (RANGE + ', "example": "gtp"', "example", "`gpt`"),
        (RANGE + ', "example": "gpt", "source": ""', "body", "exactly one"),
        (RANGE + ', "example": "gpt", "params": {"a": Infinity}', "params", "finite"),
        (RANGE + ', "example": "gpt", "name": "a\\u0000"', "name", "a control character"),
        (RANGE + ', "example": "gpt", "tags": ["a", " "]', "tags.1", "it cannot be empty"),
        (RANGE + ', "example": "gpt", "seed": 1.5', "seed", "it should be a whole number"),
        (RANGE + ', "source": "", "script": {}, "params": "a=1"', "params", "script's arguments"),
        (RANGE + ', "source": "", "script": {}, "factory": "f"', "script", "has no factory"),
        (RANGE + ', "source": "\\ud800"', "source", "Unicode"),
        (RANGE + ', "bundle": {"digest": "' + "0" * 64 + '", "file": "a"}', "bundle.digest", "PUT"),
        (RANGE + ",", "body", "not JSON"),
    ],
)
def test_a_bad_submission_names_its_field(api, fields, field, words):
    response = api.http.post(
        "/runs", content=f"{{{fields}}}", headers={"Content-Type": "application/json"}
    )
    assert response.status_code == 422
    problem = response.json()["detail"][0]
    assert problem["field"].startswith(field) and words in problem["msg"]
    assert api.client.list().total == 0


def test_a_body_past_the_limit_is_refused_with_or_without_a_length(api):
    json = {"Content-Type": "application/json"}
    for content in (b" " * 8_000_001, iter([b" " * 100_000] * 81)):
        response = api.http.post("/runs", content=content, headers=json)
        assert response.status_code == 413 and "8 MB" in response.text


def test_a_bundle_must_match_its_name_and_be_safe(api):
    good, escaping = (archive.pack([(name, b"", False)]) for name in ("a.py", "../a.py"))
    assert "SHA-256" in api.http.put(f"/bundles/{'0' * 64}", content=good).text
    assert (
        "stay inside"
        in api.http.put(f"/bundles/{archive.digest_of(escaping)}", content=escaping).text
    )


def test_a_foreign_host_or_origin_is_refused(make_api):
    api = make_api(allowed_hosts="probes.example.org")
    assert api.http.get("/runs", headers={"Host": "probes.example.org:443"}).status_code == 200
    refused = api.http.get("/runs", headers={"Host": "rebound.example.org"})
    assert refused.status_code == 400 and "TRAINPROBE_ALLOWED_HOSTS" in refused.text
    for origin in ("http://127.0.0.1:1", "null"):
        assert api.http.get("/runs", headers={"Origin": origin}).status_code == 403


def test_a_cookie_is_guarded_and_ends_with_signing_out(api):
    run_id = api.submit()
    link_secret = api.http.post("/links").json()["path"].partition("=")[2]
    assert api.http.get("/runs", headers=bearer(link_secret)).status_code == 401
    with httpx.Client(base_url=f"{api.url}/api/v1") as browser:
        cookie = browser.post("/session", json={"token": link_secret}).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite" in cookie and TOKEN not in cookie
        assert browser.post(f"/runs/{run_id}/cancel").status_code == 403
        browser.headers["Origin"] = api.url
        assert browser.post(f"/runs/{run_id}/cancel").status_code == 200
        browser.delete("/session")
        assert browser.get("/runs", headers={"Cookie": cookie.split(";")[0]}).status_code == 401
