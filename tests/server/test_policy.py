"""Every route against a table of who may call it. A new route with no entry fails here."""

import re

from tests.support.api import bearer, sqlite_only
from trainprobe_server import assets, pages
from trainprobe_server.store.accounts import accounts

ANYONE = {"nobody", "viewer", "member", "admin", "worker"}
READERS, WRITERS = {"viewer", "member", "admin"}, {"member", "admin"}
ITS_ATTEMPT = set()
POLICY = {
    "GET /healthz": ANYONE,
    "GET /login": ANYONE,
    "POST /api/v1/session": ANYONE,
    "DELETE /api/v1/session": READERS,
    "POST /api/v1/links": READERS,
    "GET /": READERS,
    "GET /runs/{run_id}": READERS,
    "GET /new": READERS,
    "GET /compare": READERS,
    "GET /workers": READERS,
    "GET /account": READERS,
    "GET /docs": READERS,
    "GET /openapi.json": READERS,
    "GET /static/{name:path}": READERS | {"worker"},
    "POST /api/v1/runs": WRITERS,
    "POST /api/v1/launches": WRITERS,
    "POST /api/v1/studies": WRITERS,
    "POST /api/v1/runs/{run_id}/continue": WRITERS,
    "GET /api/v1/runs/{run_id}/files": READERS | {"worker"},
    "GET /api/v1/runs/{run_id}/file": READERS | {"worker"},
    "GET /api/v1/runs/{run_id}/pieces/{digest}": READERS | {"worker"},
    "PATCH /api/v1/runs/{run_id}/files": WRITERS,
    "GET /api/v1/runs/{run_id}/pieces": WRITERS,
    "PUT /api/v1/runs/{run_id}/pieces": WRITERS,
    "PUT /api/v1/runs/{run_id}/pieces/{digest}": WRITERS,
    "POST /api/v1/runs/{run_id}/pieces/read": READERS | {"worker"},
    "GET /api/v1/destinations": READERS,
    "POST /api/v1/destinations": {"admin"},
    "POST /api/v1/destinations/{destination_id}/test": {"admin"},
    "DELETE /api/v1/destinations/{destination_id}": {"admin"},
    "POST /api/v1/grids": WRITERS,
    "POST /api/v1/cancellations": WRITERS,
    "GET /api/v1/runs": READERS,
    "GET /api/v1/finished-runs": READERS,
    "GET /api/v1/runs/{run_id}": READERS,
    "GET /api/v1/runs/{run_id}/report": READERS,
    "GET /api/v1/runs/{run_id}/view": READERS,
    "GET /api/v1/runs/{run_id}/console": READERS,
    "GET /api/v1/runs/{run_id}/events": READERS,
    "POST /api/v1/runs/{run_id}/cancel": WRITERS,
    "PUT /api/v1/bundles/{digest}": WRITERS,
    "GET /api/v1/bundles/{digest}": READERS | {"worker"},
    "GET /api/v1/bundles/{digest}/files": READERS,
    "GET /api/v1/bundles/{digest}/file": READERS,
    "GET /readyz": ANYONE,
    "GET /metrics": READERS,
    "GET /api/v1/catalog": READERS,
    "GET /api/v1/filters": READERS,
    "GET /api/v1/curves": READERS,
    "GET /api/v1/runs/{run_id}/media": READERS,
    "GET /api/v1/runs/{run_id}/histograms": READERS,
    "GET /api/v1/columns": READERS,
    "GET /api/v1/groups": READERS,
    "GET /api/v1/table": READERS,
    "GET /api/v1/views": READERS,
    "PUT /api/v1/views": WRITERS,
    "DELETE /api/v1/views/{view_id}": WRITERS,
    "PATCH /api/v1/runs/{run_id}": WRITERS,
    "DELETE /api/v1/runs/{run_id}": WRITERS,
    "GET /api/v1/runs/{run_id}/series": READERS,
    "GET /api/v1/runs/{run_id}/export": READERS,
    "GET /api/v1/workers": READERS,
    "PATCH /api/v1/slots/{key}": {"admin"},
    "POST /api/v1/file-store/test": WRITERS | {"worker"},
    "GET /api/v1/me": READERS | {"worker"},
    "GET /api/v1/users": {"admin"},
    "POST /api/v1/users": {"admin"},
    "PATCH /api/v1/users/{user_id}": {"admin"},
    "GET /api/v1/tokens": READERS,
    "POST /api/v1/tokens": READERS,
    "DELETE /api/v1/tokens/{token_id}": READERS,
    "GET /api/v1/imports/{run_id}": WRITERS,
    "POST /api/v1/imports/{run_id}": WRITERS,
    "POST /api/v1/segments": WRITERS,
    "POST /api/v1/claims": {"worker", "admin"},
    "POST /api/v1/runs/{run_id}/attempts/{number}/heartbeat": ITS_ATTEMPT,
    "POST /api/v1/runs/{run_id}/attempts/{number}/events": ITS_ATTEMPT,
    "POST /api/v1/runs/{run_id}/attempts/{number}/offer": ITS_ATTEMPT,
    "POST /api/v1/runs/{run_id}/attempts/{number}/collect": ITS_ATTEMPT,
    "POST /api/v1/runs/{run_id}/attempts/{number}/take": ITS_ATTEMPT,
}


@sqlite_only
def test_each_route_admits_whom_the_table_says(api):
    documented = api.http.get(f"{api.url}/openapi.json").json()["paths"]
    routes = {f"{verb.upper()} {path}" for path, verbs in documented.items() for verb in verbs}
    routes |= {f"GET {route.path}" for module in (pages, assets) for route in module.router.routes}
    assert routes == POLICY.keys()

    with api.database.write() as session:
        users = {
            role: accounts.add_user(session, f"a {role}", role) for role in ANYONE - {"nobody"}
        }
        tokens = {role: accounts.issue(session, user, "test") for role, user in users.items()}
    for route, allowed in POLICY.items():
        verb, path = route.split()
        url = api.url + re.sub(r"{.+?}", "1", path)
        body = {"sequence": 1, "fingerprint": "f", "trials": []} if verb != "GET" else None
        for role in ANYONE:
            answer = api.http.request(verb, url, json=body, headers=bearer(tokens.get(role, "x")))
            assert (answer.status_code not in (401, 403)) == (role in allowed), (route, role)
