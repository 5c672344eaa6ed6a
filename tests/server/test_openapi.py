"""Generated requests for every route get the documented response, or an explained refusal."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.support.api import bearer, postgres_only, rows
from tests.support.service import TOKEN


@schemathesis.serializer("application/zip", "application/octet-stream")
def as_bytes(_context, value):
    return getattr(value, "data", None) or repr(value).encode()


def assert_valid_response(case, response):
    sent = case.as_curl_command(), response.content
    if response.status_code < 300:
        case.validate_response(response, checks=[response_schema_conformance])
    elif response.status_code == 422:
        problems = response.json()["detail"]
        assert problems and all(each["field"] and each["msg"] for each in problems), sent
    else:
        assert 400 <= response.status_code < 500, sent
        assert " " in response.json()["detail"], sent


@pytest.mark.full
@postgres_only  # the stricter of the two
def test_a_generated_request_is_answered_as_documented_or_refused_with_a_reason(api, webhook):
    api.settings.lease_seconds = 3600  # or the attempt is lost before its routes have their turn
    run_id, attempt = api.submit(example=None, source="x = 1"), api.claim()
    attempt.write(rows(x=[1]))
    ended = api.submit()
    api.client.cancel(ended)
    real = {"run_id": ended, "digest": api.client.get(run_id).code.bundle.digest}
    schema = schemathesis.openapi.from_dict(api.http.get(f"{api.url}/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]

    def exercise(operation):
        reports = "/attempts/" in operation.path
        token = (
            attempt.token if reports else api.worker_token if "claims" in operation.path else TOKEN
        )
        known = {"run_id": run_id, "number": 1} if reports else real

        @settings(max_examples=8, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(
            st.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode]),
            st.booleans(),
        )
        def send(case, with_real_ids):
            if with_real_ids and isinstance(case.path_parameters, dict):
                case.path_parameters |= {
                    k: v for k, v in known.items() if k in case.path_parameters
                }
            if isinstance(case.body, dict) and "url" in case.body:
                case.body["url"] = webhook.url  # the server sends alerts there
            assert_valid_response(case, case.call(base_url=api.url, headers=bearer(token)))

        send()

    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        exercise(operation)
    assert len(operations) > 30
    assert api.http.get(f"{api.url}/readyz").json()["status"] == "ok"
