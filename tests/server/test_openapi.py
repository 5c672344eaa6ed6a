"""Generated requests for every operation in the OpenAPI document. None may draw a 500."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support.api import bearer, postgres_only, rows
from tests.support.service import TOKEN


@schemathesis.serializer("application/zip", "application/octet-stream")
def as_bytes(_context, value):
    return getattr(value, "data", None) or repr(value).encode()


@pytest.mark.full
@postgres_only  # the stricter of the two
def test_no_generated_request_breaks_the_server(api, webhook):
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
            response = case.call(base_url=api.url, headers=bearer(token))
            assert response.status_code < 500, (case.as_curl_command(), response.text)

        send()

    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        exercise(operation)
    assert len(operations) > 30
